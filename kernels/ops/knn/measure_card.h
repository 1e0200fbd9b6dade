/* A block's sums on a card, where `lanes` threads share a row. They select nothing, so that they run at the
 * speed of memory. Run by a card's teams. */
#ifndef KERNELS_OPS_KNN_MEASURE_CARD_H
#define KERNELS_OPS_KNN_MEASURE_CARD_H

#include "kernels/ops/knn/block.h"

/* Chunks of a row that a thread holds. */
#define KNN_DEPTH 6
/* The bytes at the start of a matrix that stay in the cache from one search to the next. */
#define KNN_CACHED_BYTES (20 << 20)

/* Adds up the sums of `lanes` neighbouring threads. */
OP_FUNCTION float knn_gather(float sum, int lanes)
{
    OP_UNROLL
    for (int distance = 16; distance > 0; distance /= 2)
        if (distance < lanes)
            sum += __shfl_xor_sync(~0U, sum, distance);
    return sum;
}

/* Stores their total, and says whether that was a zero. */
OP_FUNCTION bool knn_deliver(float *target, float sum, int lanes, bool wanted)
{
    sum = knn_gather(sum, lanes);
    wanted &= (op_thread() & (lanes - 1)) == 0;
    if (wanted)
        *target = sum;
    return wanted & (sum == 0);
}

/* Puts a row's sums of zero in doubt, if one of its `lanes` threads has seen a faint element. */
OP_FUNCTION void knn_doubt(const struct op_fields *op, const struct knn_block *block, int row, int lanes,
                           bool zero, bool faint)
{
    if (knn_gather(faint, lanes) == 0 || !zero)
        return;
    OP_NO_UNROLL
    for (int turn = op->metric == metric_cosine ? -1 : 0; turn < block->queries; turn++)
        if (block->sums[turn * (int)op->rows + row] == 0)
            block->sums[turn * (int)op->rows + row] = KNN_DOUBTFUL;
}

/* The query's side of that doubt, for a warp whose sums all have the same query. */
OP_FUNCTION float knn_vouch(const struct op_fields *op, const struct knn_block *block, int query, float sum)
{
    if (__builtin_expect(!__any_sync(~0U, sum == 0), 1))
        return sum;
    bool faint = false;
    OP_NO_UNROLL
    for (int i = op_thread() % 32; i < (int)op->room; i += 32)
        faint |= knn_is_faint(block->query[query * (int)op->room + i]);
    return __any_sync(~0U, faint) && sum == 0 ? KNN_DOUBTFUL : sum;
}

/* Copies the queries to fast memory. With `split`, a query's odd chunks go to its second half: a chunk of f16
 * meets two of them, and neighbouring lanes then still read neighbouring banks. */
OP_FUNCTION void knn_stage(const struct op_fields *op, const struct knn_block *block, bool split)
{
    unsigned room = (unsigned)op->room;
    OP_NO_UNROLL
    for (unsigned i = op_thread(); i < block->queries * room; i += OP_WIDTH) {
        unsigned which = i < room ? 0 : i / room, column = i - which * room;
        unsigned place = split ? column / 4 % 2 * (room / 2) + column / 8 * 4 + column % 4 : column;
        const float *query = op->query + (block->first_query + which) * op->d + block->first_column;
        block->query[which * room + place] = (int)column < block->columns ? query[column] : 0;
    }
    op_sync();
}

/* Here metric_cosine stands for the row's own squares. */
OP_FUNCTION float knn_term(float sum, float x, float y, int metric)
{
    return metric == metric_l2 ? fmaf(x - y, x - y, sum) : fmaf(x, metric == metric_dot ? y : x, sum);
}

/* One lane's terms of a row. `half` is a constant at each call. */
OP_FUNCTION float knn_plain_terms(const char *at, const float *query, int columns, int lanes, bool half,
                                  int metric)
{
    float sum = 0;
    OP_NO_UNROLL
    for (int first = op_thread() & (lanes - 1); first < columns; first += KNN_DEPTH * lanes) {
        KNN_HIDE("+r"(first), "+r"(lanes));
        unsigned held[KNN_DEPTH];
        OP_UNROLL
        for (int i = 0; i < KNN_DEPTH; i++) {
            unsigned column = min(first + i * lanes, columns - 1);
            held[i] = half ? ((const unsigned short *)at)[column] : ((const unsigned *)at)[column];
        }
        OP_UNROLL
        for (int i = 0; i < KNN_DEPTH; i++) {
            float x = half ? op_from_f16(held[i]) : op_f32_from_bits(held[i]);
            sum = knn_term(sum, first + i * lanes < columns ? x : 0, query[first + i * lanes], metric);
        }
    }
    return sum;
}

/* Fills the block's arrays, for rows of any length and alignment. Turn -1 is for the rows' squares, which lie
 * just before the sums. */
OP_FUNCTION void knn_measure_plainly(const struct op_fields *op, const struct knn_block *block, bool half)
{
    int shift = __popc((int)op->lanes - 1), metric = (int)op->metric, size = half ? 2 : 4,
        row = op_thread() >> shift;
    const char *at = (const char *)op->data + ((block->first_row + row) * op->d + block->first_column) * size;
    knn_stage(op, block, false);
    for (; __any_sync(~0U, row < block->rows); row += OP_WIDTH >> shift) {
        KNN_HIDE("+r"(row), "+l"(at), "+r"(shift));
        bool zero = false;
        OP_NO_UNROLL
        for (int turn = metric == metric_cosine ? -1 : 0; turn < block->queries; turn++) {
            const float *query = block->query + max(turn, 0) * (int)op->room;
            int term = metric == metric_cosine && turn >= 0 ? metric_dot : metric;
            int columns = row < block->rows ? block->columns : 0;
            float sum = half ? knn_plain_terms(at, query, columns, 1 << shift, true, term)
                             : knn_plain_terms(at, query, columns, 1 << shift, false, term);
            zero |= knn_deliver(block->sums + turn * (int)op->rows + row, sum, 1 << shift, row < block->rows);
        }
        if (__builtin_expect(!half && __any_sync(~0U, zero), 0)) {
            bool faint = false;
            OP_NO_UNROLL
            for (int i = op_thread() & ((1 << shift) - 1); row < block->rows && i < block->columns;
                 i += 1 << shift)
                faint |= knn_is_faint(((const float *)at)[i]);
            knn_doubt(knn_afresh(op), block, row, 1 << shift, zero, faint);
        }
        at += knn_afresh(op)->d * (size * OP_WIDTH >> shift);
    }
}

/* A thread holds every eighth chunk of a stretch of its row, so that eight lanes read whole cache lines. Rows
 * past KNN_CACHED_BYTES are marked to leave the cache first. Then they push out neither the keys nor those
 * first rows, which the next search finds there. */
OP_FUNCTION void knn_fetch(union op_chunk *held, const char *at, int left, bool passing)
{
    if (passing) {
        OP_UNROLL
        for (int i = 0; i < KNN_DEPTH; i++) {
            if (8 * i < left) {
                uint4 words = __ldcs((const uint4 *)at + 8 * i);
                held[i] = {{words.x, words.y, words.z, words.w}};
            }
        }
    } else {
        OP_UNROLL
        for (int i = 0; i < KNN_DEPTH; i++)
            if (8 * i < left)
                held[i] = op_load(at, 8 * i);
    }
}

/* Past the row's end both sides are zero. `half` and `metric` are constants at each call. */
OP_FUNCTION float knn_terms(const union op_chunk *held, const float *query, int lanes, bool half, int metric)
{
    float sums[2] = {0, 0};
    OP_UNROLL
    for (int i = 0; i < KNN_DEPTH; i++) {
        OP_UNROLL
        for (int part = 0; part <= half; part++) {
            union op_chunk y = op_load(query + 4 * part * KNN_DEPTH * lanes, 8 * i);
            OP_UNROLL
            for (int j = 0; j < 4; j++) {
                float x = half ? op_from_f16(held[i].u32[2 * part + j / 2] >> j % 2 * 16) : held[i].f32[j];
                sums[j % 2] = knn_term(sums[j % 2], x, y.f32[j], metric);
            }
        }
    }
    return sums[0] + sums[1];
}

/* Fills the block's arrays, for rows of whole chunks, which stay in registers for all the queries. */
OP_FUNCTION void knn_measure_held(const struct op_fields *op, const struct knn_block *block, bool half)
{
    int shift = __popc((int)op->lanes - 1), lanes = 1 << shift, size = half ? 2 : 4,
        row = op_thread() >> shift;
    __builtin_assume(lanes >= 8);
    int first = (op_thread() & (lanes - 8)) * KNN_DEPTH + op_thread() % 8;
    int left = block->columns / (16 / size) - first;
    const char *at = (const char *)op->data + 16 * first;
    at += ((block->first_row + row) * op->d + block->first_column) * size;
    bool passing = op->batches == 1 && block->first_row * op->d * size > KNN_CACHED_BYTES;
    union op_chunk held[KNN_DEPTH] = {};
    knn_fetch(held, at, row < block->rows ? left : 0, passing);
    /* The queries arrive while the first rows are on their way. */
    knn_stage(op, block, half);
    if (__all_sync(~0U, row >= block->rows))
        return;

    op = knn_afresh(op);
    int metric = (int)op->metric;
    for (;;) {
        bool zero = false;
        OP_NO_UNROLL
        for (int turn = metric == metric_cosine ? -1 : 0; turn < block->queries; turn++) {
            OP_UNROLL
            for (int i = 0; half && i < 4 * KNN_DEPTH; i++)
                KNN_HIDE("+r"(held[i / 4].u32[i % 4]));
            const float *query = block->query + turn * (int)op->room + 4 * first;
            float sum = turn < 0              ? knn_terms(held, block->query, lanes, half, metric_cosine)
                        : metric == metric_l2 ? knn_terms(held, query, lanes, half, metric_l2)
                                              : knn_terms(held, query, lanes, half, metric_dot);
            zero |= knn_deliver(block->sums + turn * (int)op->rows + row, sum, lanes, row < block->rows);
        }
        if (__builtin_expect(!half && __any_sync(~0U, zero), 0)) {
            bool faint = false;
            OP_UNROLL
            for (int i = 0; i < 4 * KNN_DEPTH; i++)
                faint |= knn_is_faint(held[i / 4].f32[i % 4]);
            knn_doubt(knn_afresh(op), block, row, lanes, zero, faint);
        }
        row += OP_WIDTH >> shift;
        at += knn_afresh(op)->d * (size * OP_WIDTH >> shift);
        KNN_HIDE("+r"(row), "+l"(at), "+r"(shift));
        if (__all_sync(~0U, row >= block->rows))
            return;
        knn_fetch(held, at, row < block->rows ? left : 0, passing);
    }
}

OP_FUNCTION void knn_measure(const struct op_fields *op, const struct knn_block *block)
{
    bool half = op->data_dtype == OP_F16;
    if (op->lanes < 8 || op->d & (half ? 7 : 3))
        knn_measure_plainly(op, block, half);
    else if (half)
        knn_measure_held(op, block, true);
    else
        knn_measure_held(op, block, false);

    op = knn_afresh(op);
    int room = (int)op->room, warp = op_thread() / 32;
    if (op->metric == metric_cosine && warp < block->queries) {
        float sum = 0;
        OP_NO_UNROLL
        for (int i = warp * room + op_thread() % 32; i < (warp + 1) * room; i += 32)
            sum = fmaf(block->query[i], block->query[i], sum);
        sum = knn_vouch(op, block, warp, knn_gather(sum, 32));
        if (op_thread() % 32 == 0)
            block->query_squares[warp] = sum;
    }
}

#define KNN_RUN 1

/* Called for the 32 children of a node together, by a warp. */
OP_FUNCTION void knn_raise(unsigned *node, int child, unsigned key)
{
    key = knn_warp_min(key);
    if (child == 0)
        *node = key;
}

#endif
