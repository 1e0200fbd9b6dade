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

/* A bitonic sort in which every comparison points the same way, so that it takes any count. */
OP_FUNCTION void best_sort(struct index_hit *hits, unsigned count)
{
    OP_NO_UNROLL
    for (unsigned size = 1; size < count; size *= 2) {
        OP_NO_UNROLL
        for (unsigned stride = size; stride; stride /= 2) {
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
