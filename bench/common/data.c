/* The benchmarks' data and the references that their results are checked against. One thread. */
#include "bench/common/data.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bench/common/measure.h"

#define SMALL_INPUTS 4093
#define HEAT_CHECK_STRIDE 127
#define HEAT_TOLERANCE 2e-4
#define SEARCH_QUERY_START 0xf0000000u
#define SEARCH_TOLERANCE 1e-3

DATA_WIDE void data_fill(float *values, size_t first, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] = data_float((uint32_t)(first + i));
}

/* Every element is a normal f16 with no bits to round, so only the exponent's bias changes. */
DATA_WIDE void data_fill_halves(uint16_t *values, size_t first, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        float value = data_float((uint32_t)(first + i));
        uint32_t bits;
        memcpy(&bits, &value, sizeof bits);
        values[i] = (uint16_t)((bits >> 16 & 0x8000) | (((bits & 0x7fffffff) >> 13) - ((127 - 15) << 10)));
    }
}

const float *data_small(size_t call)
{
    static float pool[SMALL_INPUTS + SMALL_COUNT];
    if (pool[0] == 0)
        data_fill(pool, 0, SMALL_INPUTS + SMALL_COUNT);
    return pool + call % SMALL_INPUTS;
}

DATA_WIDE double data_sum(size_t count)
{
    int64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += data_integer((uint32_t)i);
    return (double)sum / DATA_UNIT;
}

DATA_WIDE void check_scaled(const float *x, const float *y, size_t count)
{
    unsigned wrong = 0;
    for (size_t i = 0; i < count; i++)
        wrong += y[i] != SMALL_FACTOR * x[i];
    if (wrong)
        measure_fail("wrong result: %u of %zu scaled elements", wrong, count);
}

DATA_WIDE void check_axpy(const float *y, size_t first, size_t count, int own, size_t passes)
{
    if (passes > AXPY_MAX_PASSES)
        measure_fail("%zu passes are too many to check exactly", passes);
    unsigned wrong = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t index = (uint32_t)(first + i);
        wrong += y[i] != (float)own * data_float(AXPY_Y_START + index) + (float)passes * data_float(index);
    }
    if (wrong)
        measure_fail("wrong result: %u of %zu elements after %zu passes", wrong, count, passes);
}

void check_sum(double sum, double expected, size_t count)
{
    if (!(fabs(sum - expected) <= 1e-5 * sqrt((double)count)))
        measure_fail("wrong result: the sum is %.9g, not %.9g", sum, expected);
}

void check_range(double low, double high)
{
    double limit = (DATA_UNIT - 1.0) / DATA_UNIT;
    if (low != -limit || high != limit)
        measure_fail("wrong result: the range is %.9g to %.9g", low, high);
}

/* What the iterations make of one unit of heat, by distance from where it began. The caller frees it. */
static double *heat_spread(size_t iterations, size_t reach)
{
    double *share = measure_allocate((reach + 2) * sizeof *share);
    memset(share, 0, (reach + 2) * sizeof *share);
    share[0] = 1;
    for (size_t iteration = 0; iteration < iterations; iteration++) {
        double left = share[1];
        for (size_t i = 0; i <= reach; i++) {
            double here = share[i];
            /* The far tail is dropped before it becomes subnormal, which would be slow. */
            double next = here + HEAT_ALPHA * (left - 2 * here + share[i + 1]);
            share[i] = next < 1e-100 ? 0 : next;
            left = here;
        }
    }
    return share;
}

/* A rod with fixed ends behaves as an endless one that is mirrored through each end point. */
static double heat_start(int64_t cell, int64_t last)
{
    if (cell < 0)
        return 2.0 * data_float(0) - data_float((uint32_t)-cell);
    if (cell > last)
        return 2.0 * data_float((uint32_t)last) - data_float((uint32_t)(2 * last - cell));
    return data_float((uint32_t)cell);
}

static void check_heat_cell(const float *t, int64_t cell, int64_t last, const double *share, int64_t reach)
{
    double expected = 0;
    for (int64_t distance = -reach; distance <= reach; distance++)
        expected += share[llabs(distance)] * heat_start(cell + distance, last);
    if (!(fabs(t[cell] - expected) <= HEAT_TOLERANCE))
        measure_fail("wrong result: cell %lld is %.9g, not %.9g", (long long)cell, t[cell], expected);
}

void check_heat(const float *t, size_t count, size_t iterations)
{
    int64_t last = (int64_t)count - 1, reach = 8 + (int64_t)(6 * sqrt((double)iterations));
    double *share = heat_spread(iterations, (size_t)reach);
    for (int64_t cell = 0; cell < last; cell += HEAT_CHECK_STRIDE)
        check_heat_cell(t, cell, last, share, reach);
    check_heat_cell(t, last - 1, last, share, reach);
    check_heat_cell(t, last, last, share, reach);
    free(share);
}

static void search_offer(struct search_hit *best, struct search_hit hit)
{
    int place = 2 * SEARCH_K - 1;
    if (hit.score <= best[place].score)
        return;
    for (; place > 0 && hit.score > best[place - 1].score; place--)
        best[place] = best[place - 1];
    best[place] = hit;
}

DATA_WIDE static void search_scan(struct search *search, int16_t (*queries)[SEARCH_MAX_COLUMNS])
{
    size_t columns = search->columns;
    for (size_t id = 0; id < search->rows; id++) {
        int16_t row[SEARCH_MAX_COLUMNS];
        for (size_t i = 0; i < columns; i++)
            row[i] = (int16_t)data_integer((uint32_t)(id * columns + i));
        for (size_t query = 0; query < SEARCH_QUERIES; query++) {
            int32_t score = 0;
            for (size_t i = 0; i < columns; i++)
                score += row[i] * queries[query][i];
            search_offer(search->best[query], (struct search_hit){(int64_t)id, score});
        }
    }
}

const struct search *search_solve(size_t rows, size_t columns)
{
    static struct search search;
    if (search.rows == rows && search.columns == columns)
        return &search;
    if (columns > SEARCH_MAX_COLUMNS)
        measure_fail("a matrix has at most %d columns", SEARCH_MAX_COLUMNS);
    search.rows = rows;
    search.columns = columns;
    int16_t queries[SEARCH_QUERIES][SEARCH_MAX_COLUMNS];
    for (size_t query = 0; query < SEARCH_QUERIES; query++) {
        data_fill(search.queries[query], SEARCH_QUERY_START + query * columns, columns);
        for (size_t i = 0; i < columns; i++)
            queries[query][i] = (int16_t)(search.queries[query][i] * DATA_UNIT);
        for (int place = 0; place < 2 * SEARCH_K; place++)
            search.best[query][place] = (struct search_hit){-1, INT32_MIN};
    }
    search_scan(&search, queries);
    return &search;
}

static bool scores_agree(double score, int32_t exact)
{
    return fabs(score - (double)exact / (DATA_UNIT * DATA_UNIT)) <= SEARCH_TOLERANCE;
}

void check_search(const struct search *search, size_t query, const int64_t *ids, const float *scores)
{
    const struct search_hit *best = search->best[query];
    unsigned taken = 0;
    for (int place = 0; place < SEARCH_K; place++) {
        int found = 0;
        while (found < 2 * SEARCH_K && best[found].id != ids[place])
            found++;
        if (found == 2 * SEARCH_K || taken >> found & 1 || !scores_agree(scores[place], best[found].score) ||
            !scores_agree(scores[place], best[place].score))
            measure_fail("wrong result: place %d is row %lld with score %.9g, not row %lld", place,
                         (long long)ids[place], scores[place], (long long)best[place].id);
        taken |= 1u << found;
    }
}
