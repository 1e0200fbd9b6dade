/* index.search: the exact best rows of an index, for a batch of queries. Run by the worker's teams, or by
 * teams of OP_FIBRES.
 *
 * The signature is what clients see. The loop serves their jobs itself, gathers the queries of many, and
 * calls these steps with a struct index_scan and sizes of its own.
 *
 * `scan` bounds every row's score from above, and keeps the two highest bounds of each group of rows.
 * `finish` scores a few promising rows, takes the k-th best as the bar, and then scores every row whose bound
 * reaches it. If those are many, the query is heavy: `rescore` shares them among all teams, and `merge` joins
 * their lists. At worst that is a plain scan. A search among ids goes that way from the start. */
//: summary the k rows of an index that are nearest to each query and pass its filters, best first
//: param index u64
//: in query f32 [q?, dims]
//: param k i64 = 10 from 1 to 2048
//: in low i64 [lows?, f]
//: in high i64 [highs?, g]
//: in among i64 [m]
//: out ids i64 [q?, k]
//: out scores f32 [q?, k]
//: step prepare over 0 by 1
//: step gather over 0 by 1
//: step scan over 0 by 1
//: step finish over 0 by 1
//: step rescore over 0 by 1
//: step merge over 0 by 1

/* clang-format off */
#include "kernels/ops/index/store.h"
#include "kernels/ops/index/bound.h"
#include "kernels/ops/index/score.h"
#if OP_ON_CARD
#include "kernels/ops/index/card.h"
#else
#include "kernels/ops/index/cpu/inner.h"
#endif
#include "kernels/ops/index/among.h"
#include "kernels/ops/index/best.h"
#include "kernels/ops/index/sift.h"
/* clang-format on */

/* One team scores this many rows in about the time that it takes to start all teams on them. */
#define FINISH_MOST_ROWS 1536U
#define FINISH_LEAST_STRATA 64U

#define SCAN ((const struct index_scan *)(const void *)op)

/* A tile for each query, and then those that clear the set. */
OP_STEP(prepare)
{
    unsigned number = (unsigned)tile->index;
    if (number >= SCAN->count) {
        unsigned long long first = (unsigned long long)(number - SCAN->count) * INDEX_CLEAR_ENTRIES;
        INDEX_EACH (i, index_min(INDEX_CLEAR_ENTRIES, (unsigned)SCAN->set_mask + 1))
            INDEX_AT(unsigned long long, SCAN->set)[first + i] = AMONG_EMPTY;
        return;
    }
    struct index_ask *ask = (struct index_ask *)op_shared(tile);
    struct index_query *query = query_at(SCAN, number);
    INDEX_EACH (i, sizeof *ask / 8)
        ((long long *)ask)[i] = INDEX_GIVEN(long long, SCAN->asks + number * sizeof *ask)[i];
    op_sync();
    INDEX_EACH (i, OP_CARD_WIDTH) { /* by the last threads, which short queries leave idle */
        unsigned field = OP_CARD_WIDTH - 1 - i;
        if (field >= SCAN->store.fields)
            continue;
        long long low = ask->low ? INDEX_GIVEN(long long, ask->low)[field] : -INDEX_MOST_I64 - 1;
        long long high = ask->high ? INDEX_GIVEN(long long, ask->high)[field] : INDEX_MOST_I64;
        query->ranges[field].low = low;
        query->ranges[field].high = high;
    }
    if (op_thread() == 0) {
        query->bar.score = -OP_INFINITY;
        query->bar.id = INDEX_MOST_I64;
        query->ids = ask->ids;
        query->scores = ask->scores;
        query->k = ask->k;
        query->pooled = 0;
    }
    bound_code_query(SCAN, tile, number, INDEX_GIVEN(float, ask->query));
}

OP_STEP(gather)
{
    OP_EACH (i, tile->begin, tile->end)
        among_insert(SCAN, INDEX_GIVEN(long long, SCAN->among)[i]);
}

OP_STEP(scan)
{
    scan_groups(SCAN, op_shared(tile), (unsigned)tile->begin, (unsigned)(tile->end - tile->begin));
}

OP_STEP(finish)
{
    struct sift *sift = (struct sift *)op_shared(tile);
    unsigned number = (unsigned)tile->index, rows_left = 0;
    struct index_query *query = query_at(SCAN, number);
    unsigned wanted = query->k + query->k / 4, width = FINISH_LEAST_STRATA;
    while (width < wanted && width < SIFT_STRATA)
        width *= 2;
    unsigned strata = (wanted + width - 1) / width * width;
    best_begin(&sift->best, SCAN, query, number);
    sift_reset(sift);
    /* All turns but the last find the bar. */
    OP_NO_UNROLL
    for (unsigned base = 0; base <= strata && !query->has_nan; base += width) {
        if (base < strata) {
            sift_pick(sift, SCAN, number, strata, base, width);
        } else {
            if (op_thread() == 0)
                sift->best.count = 0;
            sift_gather(sift, SCAN, number, 0, SCAN->groups);
            if (sift->singles + sift->wholes > SIFT_ENTRIES || sift_count(sift, SCAN) > FINISH_MOST_ROWS) {
                rows_left = sift_count(sift, SCAN);
                break;
            }
        }
        sift_score(sift, SCAN, number, base + width >= strata);
    }
    if (!rows_left) {
        best_answer(&sift->best, SCAN, query);
    } else if (op_thread() == 0) {
        query->bar = sift->best.bar;
        INDEX_AT(struct index_ask, SCAN->asks)[number].rows_left = rows_left;
    }
}

OP_FUNCTION struct index_hit *pool_of(const struct index_scan *scan, unsigned place)
{
    return INDEX_AT(struct index_hit, scan->pools) + (unsigned long long)place * scan->parts * scan->most_k;
}

/* The queries take the same part one after another, so that they share it in the cache. */
OP_STEP(rescore)
{
    struct sift *sift = (struct sift *)op_shared(tile);
    unsigned place = (unsigned)tile->index % SCAN->heavy_count, number = SCAN->heavy[place];
    unsigned long long part = (unsigned)tile->index / SCAN->heavy_count;
    unsigned first = (unsigned)(part * SCAN->groups / SCAN->parts);
    unsigned end = (unsigned)((part + 1) * SCAN->groups / SCAN->parts);
    struct index_query *query = query_at(SCAN, number);
    best_begin(&sift->best, SCAN, query, tile->index);
    sift_reset(sift);
    OP_NO_UNROLL
    for (; first < end; first += SIFT_ENTRIES) {
        sift_gather(sift, SCAN, number, first, index_min(first + SIFT_ENTRIES, end));
        sift_score(sift, SCAN, number, first + SIFT_ENTRIES >= end);
    }
    if (op_thread() == 0)
        sift->passed = op_atomic_add(&query->pooled, sift->best.count);
    op_sync();
    INDEX_EACH (i, sift->best.count)
        pool_of(SCAN, place)[sift->passed + i] = sift->best.hits[i];
}

OP_STEP(merge)
{
    struct best *best = (struct best *)op_shared(tile);
    const struct index_query *query = query_at(SCAN, SCAN->heavy[tile->index]);
    const struct index_hit *pool = pool_of(SCAN, (unsigned)tile->index);
    best_begin(best, SCAN, query, tile->index);
    OP_NO_UNROLL
    for (unsigned done = 0, count = query->pooled; done < count; done += INDEX_ROUND_ROWS) {
        INDEX_EACH (i, index_min(count - done, INDEX_ROUND_ROWS))
            best_offer(best, pool[done + i]);
        best_trim(best, done + INDEX_ROUND_ROWS >= count);
    }
    best_answer(best, SCAN, query);
}
