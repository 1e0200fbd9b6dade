/* The scan of codes and the sums of a score on a card. A warp multiplies a strip of rows by up to 32 queries
 * on the tensor cores, straight from memory. Other warps take the same rows with other queries, from the
 * cache. */

OP_FUNCTION void card_multiply(int *sums, uint4 queries, unsigned row_low, unsigned row_high)
{
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(queries.x), "r"(queries.y), "r"(queries.z), "r"(queries.w), "r"(row_low), "r"(row_high));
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

/* Of a warp's queries, the one whose results a lane keeps. */
OP_FUNCTION unsigned card_own_query(void)
{
    return threadIdx.x % 4 * 8 + threadIdx.x % 32 / 4;
}

/* A bit for each row of the strip that the lane's own query may have. */
OP_FUNCTION unsigned card_filter(const struct index_scan *scan, char *block, unsigned strip,
                                 unsigned first_query)
{
    unsigned row = strip + threadIdx.x % 32, passing = __ballot_sync(~0U, row < scan->store.rows);
    unsigned count = index_min(scan->count - first_query, INDEX_WARP_QUERIES);
    OP_NO_UNROLL
    for (unsigned field = 0; field < (scan->has_ranges ? scan->store.fields : 0); field++) {
        long long value = *row_column(&scan->store, block, row, 1 + field);
        for (unsigned j = 0; j < count; j++) {
            longlong2 range = *(const longlong2 *)&query_at(scan, first_query + j)->ranges[field];
            unsigned votes = __ballot_sync(~0U, value >= range.x && value <= range.y);
            passing &= j == card_own_query() ? votes : ~0U;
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
                                      const struct index_terms *terms, unsigned passing, unsigned sixteen)
{
    unsigned lane = threadIdx.x % 32, pair = lane % 4 * 2;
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
OP_FUNCTION void card_scan_group(const struct index_scan *scan, unsigned group, unsigned first_query)
{
    const struct index_store *store = &scan->store;
    unsigned lane = threadIdx.x % 32, strip = group * scan->group_rows;
    char *block = row_block(store, strip);
    struct index_top own = {BOUND_NONE, BOUND_NONE};
    do {
        int products[SIXTEENS][4][4] = {};
        const uint4 *rows = (const uint4 *)row_code(store, block, strip, 0) + lane;
        const uint4 *queries = (const uint4 *)query_code(scan, first_query, 0) + lane;
        card_prefetch(row_terms(store, block, strip + lane));
        if (scan->has_ranges)
            card_prefetch(
                row_column(store, block, strip + lane % 8 * 4, index_min(1 + lane / 8, store->fields)));
#pragma unroll(SIXTEENS == 1 ? 2 : 1)
        for (unsigned left = store->pitch / INDEX_STEP_BYTES; left; left--, rows += 128, queries += 128) {
            const uint4 eights[4] = {rows[0], rows[32], rows[64], rows[96]};
            OP_UNROLL
            for (int i = 0; i < 2 * SIXTEENS; i++) {
                uint4 codes = queries[32 * i];
                OP_UNROLL
                for (int n = 0; n < 4; n++)
                    card_multiply(products[i / 2][n], codes, i % 2 ? eights[n].z : eights[n].x,
                                  i % 2 ? eights[n].w : eights[n].y);
            }
        }
        bool filters = scan->has_ranges || strip + INDEX_STRIP_ROWS > store->rows;
        unsigned passing = filters ? card_filter(scan, block, strip, first_query) : ~0U;
        OP_UNROLL
        for (int m = 0; m < SIXTEENS; m++) {
            const struct index_query *asked = query_at(scan, first_query);
            const struct index_terms *terms = row_terms(store, block, strip);
            struct index_top top = filters ? card_top<true>(products[m], asked, terms, passing, m)
                                           : card_top<false>(products[m], asked, terms, passing, m);
            top.first = op_f32_from_bits(op_f32_bits(top.first) | (strip & (scan->group_rows - 1)));
            if (lane % 4 / 2 == m)
                own = top_merge(own, top);
        }
        strip += INDEX_STRIP_ROWS;
    } while (strip & (scan->group_rows - 1) && strip < store->rows);
    if (first_query + card_own_query() < scan->count)
        query_tops(scan, first_query + card_own_query())[group] = own;
}

OP_FUNCTION void scan_groups(const struct index_scan *scan, unsigned first, unsigned count)
{
    unsigned warp = op_thread() / 32, sharers = (scan->count + INDEX_WARP_QUERIES - 1) / INDEX_WARP_QUERIES;
    unsigned first_query = warp % sharers * INDEX_WARP_QUERIES;
    if (warp / sharers >= count)
        return;
    if (scan->count - first_query <= 16)
        card_scan_group<1>(scan, first + warp / sharers, first_query);
    else
        card_scan_group<2>(scan, first + warp / sharers, first_query);
}

/* Each lane of the squad takes four elements in 32, and has several loads on their way at once. */
OP_FUNCTION struct score_sums card_sum(bool is_f16, bool is_l2, const char *x, const double *q, unsigned dims)
{
    const int ahead = is_f16 ? 6 : 4;
    double sums[4] = {}, squares[4] = {};
    OP_NO_UNROLL
    for (unsigned first = SQUAD_LANE; 4 * first < dims; first += ahead * INDEX_SQUAD) {
        union op_chunk loaded[6];
        OP_UNROLL
        for (int i = 0; i < ahead; i++) {
            unsigned four = 4 * (first + i * INDEX_SQUAD) < dims ? first + i * INDEX_SQUAD : first;
            if (is_f16)
                loaded[i].u64[0] = ((const unsigned long long *)x)[four];
            else
                loaded[i] = op_load(x, four);
        }
        OP_UNROLL
        for (int i = 0; i < ahead; i++) {
            unsigned four = first + i * INDEX_SQUAD;
            if (4 * four >= dims)
                break;
            const double2 pairs[2] = {((const double2 *)q)[2 * four], ((const double2 *)q)[2 * four + 1]};
            OP_UNROLL
            for (int e = 0; e < 4; e++)
                score_add(&sums[e], &squares[e], is_l2,
                          is_f16 ? op_from_f16((unsigned short)(loaded[i].u64[0] >> 16 * e))
                                 : loaded[i].f32[e],
                          e % 2 ? pairs[e / 2].y : pairs[e / 2].x);
        }
    }
    return {squad_sum((sums[0] + sums[1]) + (sums[2] + sums[3])),
            is_l2 ? 0 : squad_sum((squares[0] + squares[1]) + (squares[2] + squares[3]))};
}

OP_FUNCTION struct score_sums score_sum(bool is_f16, bool is_l2, const char *x, const double *q,
                                        unsigned dims)
{
    return SCORE_FOR_FORM(card_sum, is_f16, is_l2, x, q, dims);
}
