/* knn: exact nearest rows. Run by the worker's teams.
 *
 * The scan selects nothing, so that it runs at the speed of memory. It gives each row a key (lower is
 * better), which is level 0 of a tree for each query; a node above holds the lowest key of 32 below. The best
 * k rows lie under the best k nodes of every level, so `pick` goes down from the top, looking at 4096 keys or
 * fewer a level.
 *
 * A tile of the scan is `rows` rows against `batch` queries, and `lanes` threads share a row. Rows wider than
 * 3 KiB are scanned in slices, one to a repeat, with their running sums in `carry`. Every row is summed in
 * the same order, so equal rows get equal scores. */
//: summary the k rows of data nearest to each query, best first
//: in data f32|f16 [n, d]
//: in query f32 [q?, d]
//: param k i64 = 10 from 1 to 128
//: param metric one of l2 dot cosine = l2
//: out ids i64 [q?, k]
//: out scores f32 [q?, k]
//: let slices = max(1, ceil(d * bytes(data), 3072))
//: let chunks = max(1, ceil(d * bytes(data), 16 * slices))
//: let width = chunks * 16 / bytes(data)
//: let lanes = chunks > 96 ? 32 : chunks > 48 ? 16 : chunks > 12 ? 8 : chunks > 4 ? 4 : 2
//: let batch = max(1, min(q, min(8, 3072 / width)))
//: let batches = ceil(q, batch)
//: let unit = max(32, 512 / lanes)
//: let most = min(9216 / chunks, (5112 - batch * width) / (batch + 1)) / unit
//: let rows = unit * max(1, min(most, ceil(n, 240 * unit) * batches))
//: require n <= 0x2000000000 else data has more than 2^37 rows
//: let top = (n > 0x1000) + (n > 0x20000) + (n > 0x400000) + (n > 0x8000000) + (n > 0x100000000)
//: let tree = 32 * (ceil(n, 31) + top + 2)
//: scratch keys u32 [q, tree]
//: scratch carry f32 [slices > 1 ? q : 0, n, 3]
//: step scan over ceil(n, rows) * batches by 1 times slices
//: step fold over q * ceil(n, 1024) by 1024 times max(0, top - 1)
//: step pick over q by 1

#define KNN_FAN 32
#define KNN_MAX_K 128
#define KNN_MAX_BATCH 8
/* The key of a row that is never returned. */
#define KNN_NONE 0xffffffffU

/* A tile of the scan. Its arrays fill the team's fast memory, which is what `most` works out. */
struct knn_block {
    long long first_row, first_query, first_column;
    int rows, queries, columns;
    float *query_squares; /* [KNN_MAX_BATCH], for cosine */
    float *query;         /* [batch][width], padded with zeros */
    float *row_squares;   /* [op->rows], for cosine */
    float *sums;          /* [batch][op->rows] */
};

/* The candidates of a level are the children of `parents`, which ascend, or at the top all of it. An entry is
 * a key above a candidate's position, so that the order of entries breaks ties to the lower id. */
struct knn_search {
    long long parents[2][KNN_MAX_K]; /* by the level's parity */
    unsigned long long best[KNN_MAX_K], survivors[OP_CARD_WIDTH];
    unsigned lowest[OP_CARD_WIDTH + 16], bounds[16];
    int survivor_count;
};

struct knn_level {
    const unsigned *keys;
    long long size;
    const long long *parents;
    int candidates;
    bool top;
};

OP_FUNCTION int knn_least(long long a, long long b)
{
    return (int)(a < b ? a : b);
}

OP_FUNCTION unsigned knn_key(float score, long long metric)
{
    if (score != score)
        return KNN_NONE;
    unsigned bits = score == 0 ? 0 : op_f32_bits(metric == metric_l2 ? score : -score);
    return bits >> 31 ? ~bits : bits | 0x80000000U;
}

OP_FUNCTION float knn_score(unsigned key, long long metric)
{
    float cost = op_f32_from_bits(key >> 31 ? key & 0x7fffffffU : ~key);
    return metric == metric_l2 ? cost : 0 - cost;
}

/* Gives a level of a query's tree, and its size. Each level starts on a multiple of KNN_FAN. */
OP_FUNCTION unsigned *knn_tree(const struct op_fields *op, long long query, int level, long long *size)
{
    unsigned *keys = op->keys + query * op->tree;
    OP_NO_UNROLL
    for (*size = op->n; level > 0; level--) {
        *size = (*size + KNN_FAN - 1) / KNN_FAN;
        keys += *size * KNN_FAN;
    }
    return keys;
}

OP_FUNCTION long long knn_node(const struct knn_level *level, unsigned position)
{
    return level->top ? position : level->parents[position / KNN_FAN] * KNN_FAN + position % KNN_FAN;
}

OP_FUNCTION unsigned knn_candidate(const struct knn_level *level, int position)
{
    long long node = position < level->candidates ? knn_node(level, (unsigned)position) : level->size;
    return node < level->size ? level->keys[node] : KNN_NONE;
}

OP_FUNCTION unsigned long long knn_entry(unsigned key, int position)
{
    return (unsigned long long)key << 32 | (unsigned)position;
}

#if OP_ON_CARD

/* Chunks of a row that a thread holds. */
#define KNN_DEPTH 6
/* Keeps the compiler from working ahead with these values, for which registers are too few. */
#define KNN_HIDE(...) asm volatile("" : __VA_ARGS__)

OP_FUNCTION unsigned knn_warp_min(unsigned key)
{
#if __CUDA_ARCH__ >= 800
    return __reduce_min_sync(~0U, key);
#else
    for (int distance = 16; distance > 0; distance /= 2)
        key = min(key, __shfl_xor_sync(~0U, key, distance));
    return key;
#endif
}

/* Adds up the sums of `lanes` neighbouring threads. */
OP_FUNCTION void knn_deliver(float *target, float sum, int lanes, bool wanted)
{
    OP_NO_UNROLL
    for (int distance = lanes / 2; distance > 0; distance /= 2)
        sum += __shfl_xor_sync(~0U, sum, distance);
    if (wanted && (op_thread() & (lanes - 1)) == 0)
        *target = sum;
}

/* Copies the queries to fast memory. With `split`, a query's odd chunks go to its second half: a chunk of f16
 * meets two of them, and neighbouring lanes then still read neighbouring banks. */
OP_FUNCTION void knn_stage(const struct op_fields *op, const struct knn_block *block, bool split)
{
    unsigned width = (unsigned)op->width;
    const float *query = op->query + block->first_query * op->d + block->first_column;
    OP_NO_UNROLL
    for (unsigned i = op_thread(); i < block->queries * width; i += OP_WIDTH) {
        unsigned which = i < width ? 0 : i / width, column = i - which * width;
        unsigned place = split ? column / 4 % 2 * (width / 2) + column / 8 * 4 + column % 4 : column;
        block->query[which * width + place] =
            (int)column < block->columns ? query[which * op->d + column] : 0;
    }
    op_sync();
    if (op->metric == metric_cosine && op_thread() / 32 < block->queries) {
        const float *mine = block->query + op_thread() / 32 * width;
        float sum = 0;
        OP_NO_UNROLL
        for (unsigned i = op_thread() % 32; i < width; i += 32)
            sum = fmaf(mine[i], mine[i], sum);
        knn_deliver(block->query_squares + op_thread() / 32, sum, 32, true);
    }
}

/* Here metric_cosine stands for the row's own squares. */
OP_FUNCTION float knn_term(float sum, float x, float y, int metric)
{
    return metric == metric_l2 ? fmaf(x - y, x - y, sum) : fmaf(x, metric == metric_dot ? y : x, sum);
}

/* Fills the block's arrays, for rows of any length and alignment. Turn -1 is for the rows' squares, which lie
 * just before the sums. */
OP_FUNCTION void knn_measure_plainly(const struct op_fields *op, const struct knn_block *block)
{
    int lanes = (int)op->lanes, shift = __ffs(lanes) - 1, metric = (int)op->metric;
    int size = op->data_dtype == OP_F16 ? 2 : 4, lane = op_thread() & (lanes - 1);
    const char *data = (const char *)op->data + (block->first_row * op->d + block->first_column) * size;
    knn_stage(op, block, false);
    for (int row = op_thread() >> shift; __any_sync(~0U, row < block->rows); row += OP_WIDTH >> shift) {
        const char *at = data + row * op->d * size;
        OP_NO_UNROLL
        for (int turn = metric == metric_cosine ? -1 : 0; turn < block->queries; turn++) {
            const float *query = block->query + max(turn, 0) * (int)op->width;
            int term = metric == metric_cosine && turn >= 0 ? metric_dot : metric;
            float sum = 0;
            OP_NO_UNROLL
            for (int first = lane; first < block->columns && row < block->rows; first += KNN_DEPTH * lanes) {
                KNN_HIDE("+r"(first), "+l"(at));
                unsigned held[KNN_DEPTH];
                OP_UNROLL
                for (int i = 0; i < KNN_DEPTH; i++) {
                    int column = min(first + i * lanes, block->columns - 1);
                    held[i] =
                        size == 2 ? ((const unsigned short *)at)[column] : ((const unsigned *)at)[column];
                }
                OP_UNROLL
                for (int i = 0; i < KNN_DEPTH; i++) {
                    float x = size == 2 ? op_from_f16(held[i]) : op_f32_from_bits(held[i]);
                    if (first + i * lanes < block->columns)
                        sum = knn_term(sum, x, query[first + i * lanes], term);
                }
            }
            knn_deliver(block->sums + turn * (int)op->rows + row, sum, lanes, row < block->rows);
        }
    }
}

/* A thread holds every eighth chunk of a stretch of its row, so that eight lanes read whole cache lines. */
OP_FUNCTION void knn_fetch(union op_chunk *held, const char *at, int used)
{
    OP_UNROLL
    for (int i = 0; i < KNN_DEPTH; i++)
        if (i < used)
            held[i] = op_load(at, 8 * i);
}

/* `half` and `metric` are constants at each call. */
OP_FUNCTION float knn_terms(const union op_chunk *held, int used, const float *query, int chunks, bool half,
                            int metric)
{
    float sums[2] = {0, 0};
    OP_UNROLL
    for (int i = 0; i < KNN_DEPTH; i++) {
        OP_UNROLL
        for (int part = 0; part <= half && i < used; part++) {
            union op_chunk y = op_load(query + 4 * part * chunks, 8 * i);
            OP_UNROLL
            for (int j = 0; j < 4; j++) {
                float x = half ? op_from_f16(held[i].u32[2 * part + j / 2] >> j % 2 * 16) : held[i].f32[j];
                sums[j % 2] = knn_term(sums[j % 2], x, y.f32[j], metric);
            }
        }
    }
    return sums[0] + sums[1];
}

/* The same for rows of whole chunks, which stay in registers for all the queries. */
OP_FUNCTION void knn_measure_held(const struct op_fields *op, const struct knn_block *block, bool half)
{
    int lanes = (int)op->lanes, shift = __ffs(lanes) - 1, size = half ? 2 : 4, chunks = (int)op->chunks;
    int depth = (chunks + lanes - 1) >> shift, row = op_thread() >> shift;
    int first = (op_thread() & (lanes - 8)) * depth + op_thread() % 8;
    int used = min(depth, (block->columns * size / 16 - first + 7) >> 3);
    const char *at = (const char *)op->data + 16 * first;
    at += ((block->first_row + row) * op->d + block->first_column) * size;
    union op_chunk held[KNN_DEPTH] = {};
    knn_fetch(held, at, row < block->rows ? used : 0);
    /* The queries arrive while the first rows are on their way. */
    knn_stage(op, block, half);

    int metric = (int)op->metric;
    for (;;) {
        OP_NO_UNROLL
        for (int turn = metric == metric_cosine ? -1 : 0; turn < block->queries; turn++) {
            OP_UNROLL
            for (int i = 0; half && i < 4 * KNN_DEPTH; i++)
                KNN_HIDE("+r"(held[i / 4].u32[i % 4]));
            const float *query = block->query + max(turn, 0) * (int)op->width + 4 * first;
            float sum = turn < 0              ? knn_terms(held, used, query, chunks, half, metric_cosine)
                        : metric == metric_l2 ? knn_terms(held, used, query, chunks, half, metric_l2)
                                              : knn_terms(held, used, query, chunks, half, metric_dot);
            knn_deliver(block->sums + turn * (int)op->rows + row, sum, lanes, row < block->rows);
        }
        row += OP_WIDTH >> shift;
        at += op->d * (size * OP_WIDTH >> shift);
        KNN_HIDE("+r"(row), "+l"(at));
        if (__all_sync(~0U, row >= block->rows))
            return;
        knn_fetch(held, at, row < block->rows ? used : 0);
    }
}

OP_FUNCTION void knn_measure(const struct op_fields *op, const struct knn_block *block)
{
    bool half = op->data_dtype == OP_F16;
    if (op->lanes < 8 || op->d & (half ? 7 : 3))
        knn_measure_plainly(op, block);
    else if (half)
        knn_measure_held(op, block, true);
    else
        knn_measure_held(op, block, false);
}

/* Called for the 32 children of a node together, by a warp. */
OP_FUNCTION void knn_raise(unsigned *node, int child, unsigned key)
{
    key = knn_warp_min(key);
    if (child == 0)
        *node = key;
}

/* A key that at least k of the team's `lowest` reach: each warp takes every 16th, and vouches for k / 16. */
OP_FUNCTION unsigned knn_bound(struct knn_search *search, unsigned lowest, int k)
{
    int warp = op_thread() / 32, lane = op_thread() % 32;
    search->lowest[op_thread() % 16 * 33 + op_thread() / 16] = lowest;
    op_sync();
    unsigned key = search->lowest[warp * 33 + lane], bound = knn_warp_min(key);
    OP_NO_UNROLL
    for (; k > 16; k -= 16) {
        if (lane == __ffs(__ballot_sync(~0U, key == bound)) - 1)
            key = KNN_NONE;
        bound = knn_warp_min(key);
    }
    if (lane == 0)
        search->bounds[warp] = bound;
    op_sync();
    return ~knn_warp_min(~search->bounds[lane % 16]);
}

/* Puts the lowest k of `count` survivors in `best`. Eight threads count the entries ahead of each. */
OP_FUNCTION void knn_rank(struct knn_search *search, int count, int k)
{
    OP_NO_UNROLL
    for (int base = 0; base < count; base += OP_WIDTH / 8) {
        int mine = base + op_thread() / 8, ahead = 0;
        unsigned long long entry = search->survivors[min(mine, count - 1)];
#pragma unroll 2
        for (int i = op_thread() % 8; i < count; i += 8)
            ahead += search->survivors[i] < entry;
        for (int distance = 4; distance > 0; distance /= 2)
            ahead += __shfl_xor_sync(~0U, ahead, distance);
        if (op_thread() % 8 == 0 && mine < count && ahead < k)
            search->best[ahead] = entry;
    }
    op_sync();
}

/* Sorts the level's best k entries, none of whose keys exceeds `bound`, into `best`, and counts them. */
OP_FUNCTION int knn_select(struct knn_search *search, const struct knn_level *level, int k, unsigned bound)
{
    unsigned keys[KNN_MAX_K * KNN_FAN / OP_WIDTH], lowest = KNN_NONE;
    const int depth = sizeof keys / sizeof *keys, room = 128 + 3 * k;
    OP_UNROLL
    for (int i = 0; i < depth; i++)
        keys[i] = knn_candidate(level, i * OP_WIDTH + op_thread());
    OP_UNROLL
    for (int i = 0; i < depth; i++)
        lowest = min(lowest, keys[i]);
    if (op_thread() == 0)
        search->survivor_count = 0;
    unsigned long long limit = knn_entry(min(bound, knn_bound(search, lowest, k)), -1);

    for (;;) {
        OP_UNROLL
        for (int i = 0; i < depth; i++) {
            unsigned long long entry = knn_entry(keys[i], i * OP_WIDTH + op_thread());
            int slot = entry <= limit ? atomicAdd(&search->survivor_count, 1) : room;
            if (slot < room)
                search->survivors[slot] = entry;
        }
        op_sync();
        int count = search->survivor_count;
        knn_rank(search, min(count, room), k);
        if (count <= room)
            return min(count, k);
        /* Too many survived. Those that fitted give a limit that at least room - k of them will miss. */
        limit = search->best[k - 1];
        if (op_thread() == 0)
            search->survivor_count = 0;
        op_sync();
    }
}

#else /* The same three functions for a team of one thread. */

#define KNN_HIDE(...)

/* Eight sums side by side become vector instructions. */
OP_FUNCTION float knn_terms(const float *x, const float *y, int count, bool distance)
{
    float sums[8] = {0}, sum = 0;
    int i = 0;
    for (; i + 8 <= count; i += 8)
        for (int j = 0; j < 8; j++)
            sums[j] += distance ? (x[i + j] - y[i + j]) * (x[i + j] - y[i + j]) : x[i + j] * y[i + j];
    for (; i < count; i++)
        sum += distance ? (x[i] - y[i]) * (x[i] - y[i]) : x[i] * y[i];
    for (int j = 0; j < 8; j++)
        sum += sums[j];
    return sum;
}

OP_FUNCTION void knn_measure(const struct op_fields *op, const struct knn_block *block)
{
    bool half = op->data_dtype == OP_F16;
    float *widened = block->query;
    for (int row = 0; row < block->rows; row++) {
        long long at = (block->first_row + row) * op->d + block->first_column;
        for (int i = 0; half && i < block->columns; i++)
            widened[i] = op_from_f16(((const unsigned short *)op->data)[at + i]);
        const float *x = half ? widened : (const float *)op->data + at;
        if (op->metric == metric_cosine)
            block->row_squares[row] = knn_terms(x, x, block->columns, false);
        for (int i = 0; i < block->queries; i++) {
            const float *y = op->query + (block->first_query + i) * op->d + block->first_column;
            if (op->metric == metric_cosine && row == 0)
                block->query_squares[i] = knn_terms(y, y, block->columns, false);
            block->sums[i * op->rows + row] = op->metric == metric_l2
                                                  ? knn_terms(x, y, block->columns, true)
                                                  : knn_terms(x, y, block->columns, false);
        }
    }
}

OP_FUNCTION void knn_raise(unsigned *node, int child, unsigned key)
{
    if (child == 0 || key < *node)
        *node = key;
}

OP_FUNCTION int knn_select(struct knn_search *search, const struct knn_level *level, int k, unsigned bound)
{
    int count = 0;
    for (int position = 0; position < level->candidates; position++) {
        unsigned long long entry = knn_entry(knn_candidate(level, position), position);
        if (entry >> 32 > bound || (count == k && entry > search->best[k - 1]))
            continue;
        int place = count < k ? count++ : k - 1;
        for (; place > 0 && search->best[place - 1] > entry; place--)
            search->best[place] = search->best[place - 1];
        search->best[place] = entry;
    }
    return count;
}

#endif

/* Adds a row's sums to those of earlier slices. The key that it gives counts only after the last slice. */
OP_FUNCTION unsigned knn_total(const struct op_fields *op, const struct knn_block *block, int query, int row)
{
    bool cosine = op->metric == metric_cosine;
    float sums[3] = {block->sums[query * (int)op->rows + row], cosine ? block->row_squares[row] : 0,
                     cosine ? block->query_squares[query] : 0};
    if (op->slices > 1) {
        float *carry = op->carry + ((block->first_query + query) * op->n + block->first_row + row) * 3;
        OP_UNROLL
        for (int i = 0; i < 3; i++)
            sums[i] += block->first_column ? carry[i] : 0;
        OP_UNROLL
        for (int i = 0; i < 3; i++)
            carry[i] = sums[i];
    }
    if (cosine) {
        /* A zero vector scores 0 against everything but NaN. */
        float lengths = sqrtf(sums[1]) * sqrtf(sums[2]);
        sums[0] = sums[1] == 0 || sums[2] == 0 ? sums[0] * 0 : sums[0] / lengths;
    }
    return knn_key(sums[0], op->metric);
}

OP_FUNCTION struct knn_block knn_locate(const struct op_fields *op, const struct op_tile *tile)
{
    /* Tiles that follow each other take the same rows, which the cache then serves. */
    long long stripe = op->batches > 1 ? tile->index / op->batches : tile->index;
    struct knn_block block;
    block.first_row = stripe * op->rows;
    block.first_query = (tile->index - stripe * op->batches) * op->batch;
    block.first_column = tile->repeat * op->width;
    block.rows = knn_least(op->rows, op->n - block.first_row);
    block.queries = knn_least(op->batch, op->q - block.first_query);
    block.columns = knn_least(op->width, op->d - block.first_column);
    block.query_squares = (float *)op_shared(tile);
    block.query = block.query_squares + KNN_MAX_BATCH;
    block.row_squares = block.query + (int)op->batch * (int)op->width;
    block.sums = block.row_squares + (int)op->rows;
    return block;
}

/* Turns the block's sums into levels 0 and 1. */
OP_FUNCTION void knn_record(const struct op_fields *op, const struct op_tile *tile)
{
    struct knn_block block = knn_locate(op, tile);
    int padded = (block.rows + KNN_FAN - 1) / KNN_FAN * KNN_FAN;
    OP_NO_UNROLL
    for (int i = op_thread(); i < block.queries * padded; i += OP_WIDTH) {
        int query = i < padded ? 0 : i / padded, row = i - query * padded;
        unsigned key = row < block.rows ? knn_total(op, &block, query, row) : KNN_NONE;
        long long size, id = block.first_row + row;
        knn_tree(op, block.first_query + query, 0, &size)[id] = key;
        knn_raise(knn_tree(op, block.first_query + query, 1, &size) + id / KNN_FAN, row % KNN_FAN, key);
    }
}

OP_STEP(scan)
{
    struct knn_block block = knn_locate(op, tile);
    knn_measure(op, &block);
    op_sync();
    /* Reading the fields again is cheaper than the registers to keep them. */
    const struct op_fields *again = op;
    KNN_HIDE("+l"(again));
    knn_record(again, tile);
}

/* Repeat r makes level r + 2. The items are counted for level 2, so higher levels leave most of them idle. */
OP_STEP(fold)
{
    OP_EACH (i, tile->begin, tile->end) {
        long long node = i / op->q, query = i % op->q, below, size;
        const unsigned *children = knn_tree(op, query, (int)tile->repeat + 1, &below);
        unsigned *nodes = knn_tree(op, query, (int)tile->repeat + 2, &size), lowest = KNN_NONE;
        if (node >= size)
            break;
        int count = knn_least(KNN_FAN, below - node * KNN_FAN);
        OP_UNROLL
        for (int j = 0; j < KNN_FAN / 4; j++) {
            union op_chunk four = op_load(children + node * KNN_FAN, j);
            OP_UNROLL
            for (int m = 0; m < 4; m++)
                lowest = 4 * j + m < count && four.u32[m] < lowest ? four.u32[m] : lowest;
        }
        nodes[node] = lowest;
    }
}

OP_STEP(pick)
{
    struct knn_search *search = (struct knn_search *)op_shared(tile);
    struct knn_level level;
    int k = (int)op->k, found = 0;
    unsigned bound = KNN_NONE - 1;
    for (int height = (int)op->top;; height--) {
        level.keys = knn_tree(op, tile->index, height, &level.size);
        level.top = height == op->top;
        level.parents = search->parents[height % 2];
        level.candidates = level.top ? (int)level.size : found * KNN_FAN;
        found = knn_select(search, &level, k, bound);
        if (height == 0)
            break;
        if (found == k)
            bound = (unsigned)(search->best[k - 1] >> 32);
        OP_NO_UNROLL
        for (int i = op_thread(); i < found; i += OP_WIDTH) {
            unsigned position = (unsigned)search->best[i];
            int place = 0;
            for (int j = 0; j < found; j++)
                place += (unsigned)search->best[j] < position;
            search->parents[(height - 1) % 2][place] = knn_node(&level, position);
        }
        op_sync();
    }
    OP_NO_UNROLL
    for (int i = op_thread(); i < k; i += OP_WIDTH) {
        unsigned long long entry = i < found ? search->best[i] : 0;
        op->ids[tile->index * k + i] = i < found ? knn_node(&level, (unsigned)entry) : -1;
        op->scores[tile->index * k + i] = i < found ? knn_score((unsigned)(entry >> 32), op->metric) : OP_NAN;
    }
}
