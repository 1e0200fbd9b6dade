/* The scan of codes and the sums of a score on a card. A warp multiplies a strip of rows by up to 32 queries
 * on the tensor cores, straight from memory. Other warps take the same rows with other queries, from the
 * cache. */

#define CARD_PREFETCH_BYTES 16384U

OP_FUNCTION void card_multiply(int *sums, uint4 queries, unsigned row_low, unsigned row_high)
{
#if __CUDA_ARCH__ >= 800
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
                 "{%0,%1,%2,%3};"
                 : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                 : "r"(queries.x), "r"(queries.y), "r"(queries.z), "r"(queries.w), "r"(row_low),
                   "r"(row_high));
#else /* The same, in quarters. */
    const unsigned quarters[4] = {queries.x, queries.y, queries.z, queries.w};
    OP_UNROLL
    for (int i = 0; i < 4; i++)
        asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
            : "+r"(sums[i % 2 * 2]), "+r"(sums[i % 2 * 2 + 1])
            : "r"(quarters[i]), "r"(i < 2 ? row_low : row_high));
#endif
}

OP_FUNCTION void card_prefetch(const void *address)
{
    asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

OP_FUNCTION void card_prefetch_all(const void *address, unsigned size_bytes)
{
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" : : "l"(address), "r"(size_bytes));
#endif
}

/* The products and their operands fill the registers. So all else waits in fast memory, and what follows from
 * a thread's number is worked out anew, from one that the compiler cannot tell is the same. */
struct __attribute__((aligned(16))) card_warp {
    unsigned long long block;
    unsigned strip, first_query;
};

struct card_scan {
    struct index_top own[OP_WIDTH];
    struct card_warp warps[OP_WIDTH / 32];
};

OP_FUNCTION unsigned card_thread(void)
{
    unsigned thread;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread) : : "memory");
    return thread % OP_WIDTH;
}

/* Of a warp's queries, the one whose results a lane keeps. */
OP_FUNCTION unsigned card_own_query(unsigned lane)
{
    return lane % 4 * 8 + lane / 4;
}

/* A bit for each row of the strip that the lane's own query may have. */
OP_FUNCTION unsigned card_filter(const struct index_scan *scan, struct card_warp warp, unsigned lane)
{
    unsigned row = warp.strip + lane, passing = __ballot_sync(~0U, row < scan->store.rows);
    unsigned count = index_min(scan->count - warp.first_query, INDEX_WARP_QUERIES);
    OP_NO_UNROLL
    for (unsigned field = 0; field < (scan->has_ranges ? scan->store.fields : 0); field++) {
        long long value = *row_column(&scan->store, INDEX_AT(char, warp.block), row, 1 + field);
#pragma unroll 2
        for (unsigned j = 0; j < count; j++) {
            longlong2 range = *(const longlong2 *)&query_at(scan, warp.first_query + j)->ranges[field];
            unsigned votes = __ballot_sync(~0U, value >= range.x && value <= range.y);
            passing &= j == card_own_query(lane) ? votes : ~0U;
        }
    }
    return passing;
}

OP_FUNCTION struct index_top card_exchange(struct index_top top, int distance)
{
    return {__shfl_xor_sync(~0U, top.first, distance), __shfl_xor_sync(~0U, top.second, distance)};
}

/* A lane holds the products of 8 rows with 2 of these 16 queries. It gets the top of all 32 rows for one. */
template <bool FILTERS>
OP_FUNCTION struct index_top card_top(const int (&products)[4][4], const struct index_query *queries,
                                      const struct index_terms *terms, unsigned passing, unsigned lane,
                                      unsigned sixteen)
{
    unsigned pair = lane % 4 * 2;
    struct index_top tops[2];
    struct index_terms factors[2];
    unsigned masks[2];
    OP_UNROLL
    for (int j = 0; j < 2; j++) {
        tops[j] = {BOUND_NONE, BOUND_NONE};
        factors[j] = queries[16 * sixteen + 8 * j + lane / 4].terms;
        masks[j] = FILTERS ? __shfl_sync(~0U, passing, (lane & 28) + 2 * sixteen + j) >> pair : ~0U;
    }
    OP_UNROLL
    for (int i = 0; i < 8; i++) {
        unsigned row = i / 2 * 8 + i % 2;
        struct index_terms of_row = terms[pair + row];
        OP_UNROLL
        for (int j = 0; j < 2; j++) {
            float bound = bound_naming(bound_of(factors[j], of_row, products[i / 2][2 * j + i % 2]), row);
            bound = masks[j] >> row & 1 ? bound : BOUND_NONE;
            tops[j] = {fmaxf(tops[j].first, bound), fmaxf(tops[j].second, fminf(tops[j].first, bound))};
        }
    }
    OP_UNROLL
    for (int j = 0; j < 2; j++)
        tops[j].first = op_f32_from_bits(op_f32_bits(tops[j].first) | pair);
    struct index_top top =
        top_merge(lane % 2 ? tops[1] : tops[0], card_exchange(lane % 2 ? tops[0] : tops[1], 1));
    return top_merge(top, card_exchange(top, 2));
}

template <int SIXTEENS>
OP_FUNCTION void card_multiply_strip(const struct index_scan *scan, const struct card_scan *state,
                                     int (&products)[SIXTEENS][4][4])
{
    const int steps = 3 - SIXTEENS; /* at once, as many as there are registers for */
    const struct index_store *store = &scan->store;
    unsigned thread = card_thread(), lane = thread % 32;
    struct card_warp warp = state->warps[thread / 32];
    char *block = INDEX_AT(char, warp.block);
    const uint4 *rows = (const uint4 *)(block + warp.strip % INDEX_BLOCK_ROWS * store->pitch) + lane;
    const uint4 *queries =
        (const uint4 *)(INDEX_AT(char, scan->codes) + warp.first_query * store->pitch) + lane;
    if (!warp.first_query) {
        if (!lane && SIXTEENS == 2)
            card_prefetch_all(rows, index_min(INDEX_STRIP_ROWS * store->pitch, CARD_PREFETCH_BYTES));
        card_prefetch(row_terms(store, block, warp.strip + lane));
        if (scan->has_ranges)
            card_prefetch(
                row_column(store, block, warp.strip + lane % 8 * 4, index_min(1 + lane / 8, store->fields)));
    }
    unsigned left = store->pitch;
    OP_NO_UNROLL
    do {
        uint4 sixteens[2 * steps];
        /* Marked to leave the cache first, the rows come up to a seventh sooner. */
        OP_UNROLL
        for (int i = 0; i < 2 * steps; i++)
            sixteens[i] = __ldcs(rows + 32 * i);
        OP_UNROLL
        for (int i = 0; i < steps * SIXTEENS; i++) {
            int step = i / SIXTEENS, m = i % SIXTEENS;
            /* This zero keeps the second load behind the products whose registers it takes. */
            unsigned zero =
                m & left & products[0][0][0] & products[0][1][0] & products[0][2][0] & products[0][3][0];
            uint4 codes = queries[64 * step + 32 * m + zero];
            OP_UNROLL
            for (int n = 0; n < 4; n++) {
                uint4 both = sixteens[2 * step + n / 2];
                card_multiply(products[m][n], codes, n % 2 ? both.z : both.x, n % 2 ? both.w : both.y);
            }
        }
        rows += 64 * steps;
        queries += 64 * steps;
    } while (left -= 32 * steps);
}

/* False after the group's last strip. */
template <int SIXTEENS>
OP_FUNCTION bool card_scan_strip(const struct index_scan *scan, struct card_scan *state)
{
    int products[SIXTEENS][4][4] = {};
    card_multiply_strip(scan, state, products);
    unsigned thread = card_thread(), lane = thread % 32;
    struct card_warp warp = state->warps[thread / 32];
    bool filters = scan->has_ranges || warp.strip + INDEX_STRIP_ROWS > scan->store.rows;
    unsigned passing = filters ? card_filter(scan, warp, lane) : ~0U;
    OP_UNROLL
    for (int m = 0; m < SIXTEENS; m++) {
        thread = card_thread(), lane = thread % 32;
        warp = state->warps[thread / 32];
        const struct index_query *queries = query_at(scan, warp.first_query);
        const struct index_terms *terms = row_terms(&scan->store, INDEX_AT(char, warp.block), warp.strip);
        struct index_top top = filters ? card_top<true>(products[m], queries, terms, passing, lane, m)
                                       : card_top<false>(products[m], queries, terms, passing, lane, m);
        thread = card_thread();
        top.first = op_f32_from_bits(op_f32_bits(top.first) |
                                     (state->warps[thread / 32].strip & (scan->group_rows - 1)));
        if (thread % 4 / 2 == m)
            state->own[thread] = top_merge(state->own[thread], top);
    }
    unsigned next = state->warps[thread / 32].strip + INDEX_STRIP_ROWS;
    if (!(next & (scan->group_rows - 1)) || next >= scan->store.rows)
        return false;
    __syncwarp();
    state->warps[thread / 32].strip = next;
    __syncwarp();
    return true;
}

OP_FUNCTION void scan_groups(const struct index_scan *scan, void *shared, unsigned first, unsigned count)
{
    struct card_scan *state = (struct card_scan *)shared;
    unsigned thread = card_thread(), sharers = (scan->count + INDEX_WARP_QUERIES - 1) / INDEX_WARP_QUERIES;
    unsigned first_query = thread / 32 % sharers * INDEX_WARP_QUERIES,
             strip = (first + thread / 32 / sharers) * scan->group_rows;
    if (thread / 32 / sharers >= count)
        return;
    state->own[thread] = {BOUND_NONE, BOUND_NONE};
    state->warps[thread / 32] = {(unsigned long long)row_block(&scan->store, strip), strip, first_query};
    __syncwarp();
    if (scan->count - first_query <= 16)
        while (card_scan_strip<1>(scan, state))
            continue;
    else
        while (card_scan_strip<2>(scan, state))
            continue;
    thread = card_thread();
    struct card_warp warp = state->warps[thread / 32];
    unsigned number = warp.first_query + card_own_query(thread % 32);
    if (number < scan->count)
        query_tops(scan, number)[warp.strip / scan->group_rows] = state->own[thread];
}

/* Each lane of the squad takes four elements in 32. There is no branch between its loads, so that they are
 * all on their way at once. */
OP_FUNCTION struct score_sums card_sum(bool is_f16, bool is_l2, const char *x, const double *q, unsigned dims)
{
    const int ahead = is_f16 ? 6 : 4;
    double sums[4] = {}, squares[4] = {};
    const double2 *pairs = (const double2 *)q + SQUAD_LANE;
    x += SQUAD_LANE * (is_f16 ? 8 : 16);
    OP_NO_UNROLL
    for (int left = dims; left > 0; left -= 32 * ahead) {
        uint4 loaded[6];
        OP_UNROLL
        for (int i = 0; i < ahead; i++) {
            bool is_there = 32 * i + 4 * (int)SQUAD_LANE < left;
            loaded[i] = {};
            if (is_there && is_f16)
                *(uint2 *)&loaded[i] = __ldcs((const uint2 *)x + INDEX_SQUAD * i);
            else if (is_there)
                loaded[i] = __ldcs((const uint4 *)x + INDEX_SQUAD * i);
        }
        __syncwarp(); /* or else each load is put off until it is needed */
        OP_UNROLL
        for (int i = 0; i < ahead; i++) {
            const unsigned words[4] = {loaded[i].x, loaded[i].y, loaded[i].z, loaded[i].w};
            const double2 low = pairs[16 * i], high = pairs[16 * i + INDEX_SQUAD];
            const double values[4] = {low.x, low.y, high.x, high.y};
            OP_UNROLL
            for (int e = 0; e < 4; e++)
                score_add(&sums[e], &squares[e], is_l2,
                          is_f16 ? op_from_f16((unsigned short)(words[e / 2] >> 16 * (e % 2)))
                                 : op_f32_from_bits(words[e]),
                          values[e]);
        }
        x += 32 * ahead * (is_f16 ? 2 : 4);
        pairs += 16 * ahead;
    }
    return {squad_sum((sums[0] + sums[1]) + (sums[2] + sums[3])),
            is_l2 ? 0 : squad_sum((squares[0] + squares[1]) + (squares[2] + squares[3]))};
}

OP_FUNCTION struct score_sums score_sum(bool is_f16, bool is_l2, const char *x, const double *q,
                                        unsigned dims)
{
    return SCORE_FOR_FORM(card_sum, is_f16, is_l2, x, q, dims);
}
