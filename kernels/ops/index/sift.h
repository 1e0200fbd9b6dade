/* Chooses the rows that a query must score, by the tops of their groups, and scores them. All threads of a
 * team call each function. */

#define SIFT_ENTRIES 1024U
#define SIFT_STRATA 256U

/* In the team's fast memory. */
struct sift {
    struct best best;
    unsigned entries[SIFT_ENTRIES]; /* single rows from the front, and whole groups from the back */
    union {
        unsigned rows[INDEX_ROUND_ROWS]; /* those of a round that pass the filters */
        unsigned long long leaders[SIFT_STRATA];
    };
    unsigned singles, wholes, passed;
};

#ifndef __cplusplus
_Static_assert(sizeof(struct sift) <= OP_SHARED_BYTES, "it fits a team's fast memory");
#endif

OP_FUNCTION void sift_reset(struct sift *sift)
{
    if (op_thread() == 0)
        sift->singles = sift->wholes = sift->passed = 0;
    op_sync();
}

OP_FUNCTION unsigned sift_first_row(const struct index_scan *scan, unsigned group, float first)
{
    return group * scan->group_rows + (op_f32_bits(first) & BOUND_ROW_BITS);
}

/* Deals the groups into `strata` piles, and lists the row with the highest bound in `width` of those. */
OP_FUNCTION void sift_pick(struct sift *sift, const struct index_scan *scan, unsigned number, unsigned strata,
                           unsigned base, unsigned width)
{
    const struct index_top *tops = query_tops(scan, number);
    unsigned groups = scan->groups, stride = strata * (OP_CARD_WIDTH / width);
    INDEX_EACH (i, width)
        sift->leaders[i] = 0;
    op_sync();
    INDEX_EACH (i, OP_CARD_WIDTH) {
        float highest = (float)-BOUND_LIMIT;
        unsigned leader = INDEX_NO_ROW;
        for (unsigned group = base + (i & (width - 1)) + i / width * strata; group < groups;
             group += 8 * stride) {
            float firsts[8];
            OP_UNROLL
            for (unsigned j = 0; j < 8; j++)
                firsts[j] = group + j * stride < groups ? tops[group + j * stride].first : BOUND_NONE;
            OP_UNROLL
            for (unsigned j = 0; j < 8; j++)
                if (firsts[j] > highest)
                    highest = firsts[j], leader = group + j * stride;
        }
        unsigned bits = op_f32_bits(highest), order = bits >> 31 ? ~bits : bits | 1U << 31;
        if (leader != INDEX_NO_ROW)
            op_atomic_max(&sift->leaders[i & (width - 1)],
                          (unsigned long long)order << 32 | sift_first_row(scan, leader, highest));
    }
    op_sync();
    INDEX_EACH (i, width)
        if (sift->leaders[i])
            sift->entries[op_atomic_add(&sift->singles, 1U)] = (unsigned)sift->leaders[i];
    op_sync();
}

/* Lists all in these groups that may reach the bar. Past SIFT_ENTRIES the counts go on, and the list is void.
 */
OP_FUNCTION void sift_gather(struct sift *sift, const struct index_scan *scan, unsigned number,
                             unsigned first, unsigned end)
{
    const struct index_top *tops = scan->tops ? query_tops(scan, number) : 0, all = {BOUND_WILD, BOUND_WILD};
    float needed = bound_needed(query_at(scan, number), sift->best.bar.score);
    for (first += op_thread(); first < end; first += 8 * OP_WIDTH) {
        struct index_top seen[8];
        OP_UNROLL
        for (unsigned j = 0; j < 8; j++)
            seen[j] = tops && first + j * OP_WIDTH < end ? tops[first + j * OP_WIDTH] : all;
        OP_UNROLL
        for (unsigned j = 0; j < 8; j++) {
            unsigned group = first + j * OP_WIDTH;
            if (group >= end || seen[j].first < needed)
                continue;
            if (seen[j].second < needed)
                sift->entries[op_atomic_add(&sift->singles, 1U) % SIFT_ENTRIES] =
                    sift_first_row(scan, group, seen[j].first);
            else
                sift->entries[~op_atomic_add(&sift->wholes, 1U) % SIFT_ENTRIES] = group;
        }
    }
    op_sync();
}

OP_FUNCTION unsigned sift_count(const struct sift *sift, const struct index_scan *scan)
{
    return sift->singles + sift->wholes * scan->group_rows;
}

/* Of the listed rows, notes one if it passes the filters. A single row has passed them in the scan. */
OP_FUNCTION void sift_filter(struct sift *sift, const struct index_scan *scan, unsigned number, unsigned item)
{
    const struct index_store *store = &scan->store;
    unsigned row, past = item - sift->singles;
    if (item < sift->singles) {
        row = sift->entries[item];
    } else {
        row = sift->entries[SIFT_ENTRIES - 1 - past / scan->group_rows] * scan->group_rows +
              past % scan->group_rows;
        if (row >= store->rows ||
            (scan->has_ranges &&
             !row_is_in_ranges(store, row_block(store, row), row, query_at(scan, number))) ||
            (scan->set && !among_has(scan, *row_column(store, row_block(store, row), row, 0))))
            return;
    }
    sift->rows[op_atomic_add(&sift->passed, 1U)] = row;
}

/* Scores what is listed, offers it, and empties the list. If that `is_last`, the best end up sorted. */
OP_FUNCTION void sift_score(struct sift *sift, const struct index_scan *scan, unsigned number, bool is_last)
{
    const struct index_store *store = &scan->store;
    unsigned count = sift_count(sift, scan), done = 0;
    do {
        INDEX_EACH (i, index_min(count - done, INDEX_ROUND_ROWS))
            sift_filter(sift, scan, number, done + i);
        op_sync();
        SQUAD_EACH (i, 0, sift->passed) {
            unsigned row = sift->rows[i];
            char *block = row_block(store, row);
            long long id = *row_column(store, block, row, 0);
            struct score_sums sums =
                score_sum(store->is_f16, store->metric == INDEX_L2, row_vector(store, block, row),
                          query_values(scan, number), store->dims);
            struct index_hit hit = {score_of(store->metric, sums, query_at(scan, number)->square), id};
            if (SQUAD_LANE == 0 && own == i)
                best_offer(&sift->best, hit);
        }
        done += INDEX_ROUND_ROWS;
        best_trim(&sift->best, is_last && done >= count);
        if (op_thread() == 0)
            sift->passed = 0;
        op_sync();
    } while (done < count);
    sift_reset(sift);
}
