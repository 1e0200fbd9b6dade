/* bench-core: the benchmarks' work on one CPU core, with the data already in that process. One thread. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bench/common/data.h"
#include "bench/common/measure.h"

/* A small call is shorter than a reading of the clock, so several are timed together. */
#define SCALE_BATCH 16

DATA_WIDE static void scale(const float *restrict x, float *restrict y)
{
    for (size_t i = 0; i < SMALL_COUNT; i++)
        y[i] = SMALL_FACTOR * x[i];
}

DATA_WIDE static void axpy(float a, const float *restrict x, float *restrict y, size_t count)
{
    for (size_t i = 0; i < count; i++)
        y[i] += a * x[i];
}

DATA_WIDE static double reduce(const float *x, size_t count, float *low, float *high)
{
    double sum = 0;
    float least = INFINITY, most = -INFINITY;
#pragma omp simd reduction(+ : sum) reduction(min : least) reduction(max : most)
    for (size_t i = 0; i < count; i++) {
        sum += x[i];
        least = x[i] < least ? x[i] : least;
        most = x[i] > most ? x[i] : most;
    }
    *low = least;
    *high = most;
    return sum;
}

DATA_WIDE static void diffuse(const float *restrict from, float *restrict to, size_t count)
{
    to[0] = from[0];
    for (size_t i = 1; i < count - 1; i++)
        to[i] = from[i] + HEAT_ALPHA * (from[i + 1] - 2 * from[i] + from[i - 1]);
    to[count - 1] = from[count - 1];
}

DATA_WIDE static void nearest(const float *matrix, size_t rows, size_t columns, const float *query,
                              int64_t *ids, float *scores)
{
    for (int place = 0; place < SEARCH_K; place++) {
        ids[place] = -1;
        scores[place] = -INFINITY;
    }
    for (size_t id = 0; id < rows; id++) {
        const float *row = matrix + id * columns;
        float score = 0;
#pragma omp simd reduction(+ : score)
        for (size_t i = 0; i < columns; i++)
            score += row[i] * query[i];
        int place = SEARCH_K - 1;
        if (score <= scores[place])
            continue;
        for (; place > 0 && score > scores[place - 1]; place--) {
            scores[place] = scores[place - 1];
            ids[place] = ids[place - 1];
        }
        scores[place] = score;
        ids[place] = (int64_t)id;
    }
}

static float *sequence(size_t first, size_t count)
{
    float *values = measure_allocate(count * sizeof *values);
    data_fill(values, first, count);
    return values;
}

static void run_scale(const struct command *command)
{
    static _Alignas(64) float y[SCALE_BATCH][SMALL_COUNT];
    size_t call = 0;
    for (watch_open(command->seconds); watch_more(); call += SCALE_BATCH) {
        watch_start();
        for (size_t i = 0; i < SCALE_BATCH; i++)
            scale(data_small(call + i), y[i]);
        watch_stop();
        for (size_t i = 0; i < SCALE_BATCH; i++)
            check_scaled(data_small(call + i), y[i], SMALL_COUNT);
    }
    measure_report_each("time", watch_figure(), SCALE_BATCH);
}

/* Words: elements. */
static void run_bulk(const struct command *command)
{
    size_t count = command_number(command, 0), passes = 0;
    float *x = sequence(0, count), *y = sequence(AXPY_Y_START, count);
    for (watch_open(command->seconds); watch_more(); passes++) {
        watch_start();
        axpy(1, x, y, count);
        watch_stop();
    }
    check_axpy(y, 0, count, 1, passes);
    measure_report("axpy", watch_figure());

    double expected = data_sum(count);
    for (watch_open(command->seconds); watch_more();) {
        float low, high;
        watch_start();
        double sum = reduce(x, count, &low, &high);
        watch_stop();
        check_sum(sum, expected, count);
        check_range(low, high);
    }
    measure_report("reduce", watch_figure());
    free(y);
    free(x);
}

/* Words: cells, iterations (an even number). */
static void run_heat(const struct command *command)
{
    size_t count = command_number(command, 0), iterations = command_number(command, 1);
    float *t = sequence(0, count), *other = sequence(0, count);
    for (watch_open(command->seconds); watch_more();) {
        data_fill(t, 0, count);
        watch_start();
        for (size_t done = 0; done < iterations; done += 2) {
            diffuse(t, other, count);
            diffuse(other, t, count);
        }
        watch_stop();
    }
    check_heat(t, count, iterations);
    measure_report("time", watch_figure());
    free(other);
    free(t);
}

/* Words: rows, columns. */
static void run_search(const struct command *command)
{
    const struct search *search = search_solve(command_number(command, 0), command_number(command, 1));
    float *matrix = sequence(0, search->rows * search->columns);
    size_t query = 0;
    for (watch_open(command->seconds); watch_more(); query = (query + 1) % SEARCH_QUERIES) {
        int64_t ids[SEARCH_K];
        float scores[SEARCH_K];
        watch_start();
        nearest(matrix, search->rows, search->columns, search->queries[query], ids, scores);
        watch_stop();
        check_search(search, query, ids, scores);
    }
    measure_report("time", watch_figure());
    free(matrix);
}

int main(void)
{
    static const struct command_entry table[] = {
        {"scale", run_scale}, {"bulk", run_bulk}, {"heat", run_heat}, {"search", run_search}, {NULL, NULL}};
    command_serve(table);
    return 0;
}
