/* Keeps the best k of the hits that a team is offered. All its threads call each function but best_offer. */

#define BEST_SMALL_HITS (INDEX_SMALL_K + INDEX_ROUND_ROWS)

/* In the team's fast memory. */
struct best {
    struct index_hit small[BEST_SMALL_HITS], bar, *hits;
    unsigned count, room, k;
};

OP_FUNCTION void best_begin(struct best *best, const struct index_scan *scan, const struct index_query *query,
                            long long list)
{
    if (op_thread() == 0) {
        bool is_small = query->k <= INDEX_SMALL_K;
        best->hits =
            is_small ? best->small : (struct index_hit *)scan->lists + list * INDEX_LIST_HITS(scan->most_k);
        best->room = is_small ? BEST_SMALL_HITS : INDEX_LIST_HITS(query->k);
        best->bar = query->bar;
        best->k = query->k;
        best->count = 0;
    }
    op_sync();
}

/* One thread's. At most INDEX_ROUND_ROWS may be offered between two calls of best_trim. */
OP_FUNCTION void best_offer(struct best *best, struct index_hit hit)
{
    if (hit.score == hit.score && !hit_is_before(best->bar, hit))
        best->hits[op_atomic_add(&best->count, 1U)] = hit;
}

/* The steps of best_sort from `size` up to `end` that stay within a warp, which trades its hits directly. */
OP_FUNCTION void best_sort_warps(struct index_hit *hits, unsigned count, unsigned size, unsigned end)
{
#if OP_ON_CARD
    OP_NO_UNROLL
    for (unsigned i = op_thread(); i / INDEX_WARP * INDEX_WARP < count; i += OP_WIDTH) {
        struct index_hit own = i < count ? hits[i] : index_hit{-OP_INFINITY, INDEX_MOST_I64};
        OP_NO_UNROLL
        for (unsigned run = size; run < end; run *= 2) {
            OP_UNROLL
            for (unsigned stride = INDEX_WARP / 2; stride; stride /= 2) {
                if (stride > run)
                    continue;
                unsigned flip = stride == run ? 2 * run - 1 : stride;
                struct index_hit other = {__shfl_xor_sync(~0U, own.score, flip),
                                          __shfl_xor_sync(~0U, own.id, flip)};
                if (hit_is_before(other, own) == !(i & stride))
                    own = other;
            }
        }
        if (i < count)
            hits[i] = own;
    }
    op_sync();
#else
    (void)hits, (void)count, (void)size, (void)end;
#endif
}

/* A bitonic sort in which every comparison points the same way, so that it takes any count. */
OP_FUNCTION void best_sort(struct index_hit *hits, unsigned count)
{
    best_sort_warps(hits, count, 1, INDEX_WARP);
    OP_NO_UNROLL
    for (unsigned size = INDEX_WARP; size < count; size *= 2) {
        OP_NO_UNROLL
        for (unsigned stride = size; stride >= INDEX_WARP; stride /= 2) {
            for (unsigned pair = op_thread(), i; (i = 2 * pair - (pair & (stride - 1))) < count;
                 pair += OP_WIDTH) {
                unsigned j = i ^ (stride == size ? 2 * size - 1 : stride);
                if (j >= count)
                    continue;
                struct index_hit a = hits[i], b = hits[j];
                if (hit_is_before(b, a))
                    hits[i] = b, hits[j] = a;
            }
            op_sync();
        }
        best_sort_warps(hits, count, size, 2 * size);
    }
}

/* If the list may not take another round, or it `is_last`: sorts it, cuts it to k, and raises the bar. */
OP_FUNCTION void best_trim(struct best *best, bool is_last)
{
    op_sync();
    unsigned count = best->count;
    op_sync();
    if (!is_last && count + INDEX_ROUND_ROWS <= best->room)
        return;
    best_sort(best->hits, count);
    if (op_thread() == 0 && count >= best->k) {
        best->count = best->k;
        best->bar = best->hits[best->k - 1];
    }
    op_sync();
}

OP_FUNCTION void best_answer(const struct best *best, const struct index_scan *scan,
                             const struct index_query *query)
{
    INDEX_EACH (i, best->k) {
        struct index_hit hit = {OP_NAN, -1};
        if (i < best->count)
            hit = best->hits[i];
        INDEX_AT(long long, query->ids)[i] = hit.id;
        INDEX_AT(float, query->scores)
        [i] = hit.id < 0 ? OP_NAN : (float)(scan->store.metric == INDEX_L2 ? 0 - hit.score : hit.score);
    }
}
