/* The benchmarks' checks accept a right result, worked out here the plain way, and refuse a slightly wrong
 * one. */
#include <assert.h>
#include <math.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/common/data.h"
#include "proto/dtype.h"

#define COUNT 4096
#define COLUMNS 16
#define ITERATIONS 50

static float values[COUNT];
static int64_t ids[SEARCH_K + 1];
static float scores[SEARCH_K + 1];

static bool accepts(void (*check)(void))
{
    pid_t pid = fork();
    assert(pid >= 0);
    if (pid == 0) {
        close(STDERR_FILENO);
        check();
        _exit(0);
    }
    int status = -1;
    waitpid(pid, &status, 0);
    assert(WIFEXITED(status));
    return WEXITSTATUS(status) == 0;
}

static void assert_notices(void (*check)(void), float *value, float error)
{
    float right = *value;
    assert(accepts(check));
    *value = right + error;
    assert(!accepts(check));
    *value = NAN;
    assert(!accepts(check));
    *value = right;
}

static void scaled(void)
{
    check_scaled(data_small(7), values, SMALL_COUNT);
}

static void added(void)
{
    check_axpy(values, 0, COUNT, 1, AXPY_MAX_PASSES);
}

static void diffused(void)
{
    check_heat(values, COUNT, ITERATIONS);
}

static void searched(void)
{
    check_search(search_solve(COUNT / COLUMNS, COLUMNS), 1, ids, scores);
}

static void test_one_lost_update_shows(void)
{
    for (int i = 0; i < SMALL_COUNT; i++)
        values[i] = 2 * data_float(7 + i);
    assert_notices(scaled, &values[SMALL_COUNT - 1], 1e-6f);

    data_fill(values, AXPY_Y_START, COUNT);
    for (int i = 0; i < COUNT; i++) {
        float x = data_float(i);
        for (int pass = 0; pass < AXPY_MAX_PASSES; pass++)
            values[i] += x;
    }
    assert_notices(added, &values[COUNT - 1], -data_float(COUNT - 1));
}

static void iterate(void)
{
    float old[COUNT];
    memcpy(old, values, sizeof old);
    for (int i = 1; i < COUNT - 1; i++)
        values[i] += HEAT_ALPHA * (old[i + 1] - 2 * old[i] + old[i - 1]);
}

static void test_a_moved_end_or_an_extra_iteration_shows(void)
{
    data_fill(values, 0, COUNT);
    for (int iteration = 0; iteration < ITERATIONS; iteration++)
        iterate();
    assert_notices(diffused, &values[0], 1e-3f);
    assert_notices(diffused, &values[COUNT - 1], 1e-3f);
    iterate();
    assert(!accepts(diffused));
}

static void test_a_missed_neighbour_shows(void)
{
    const float *query = search_solve(COUNT / COLUMNS, COLUMNS)->queries[1];
    float products[COUNT / COLUMNS] = {0};
    for (int i = 0; i < COUNT; i++)
        products[i / COLUMNS] += data_float(i) * query[i % COLUMNS];
    for (int place = 0; place <= SEARCH_K; place++) {
        for (int row = 0; row < COUNT / COLUMNS; row++)
            if (products[row] > products[ids[place]])
                ids[place] = row;
        scores[place] = products[ids[place]];
        products[ids[place]] = -INFINITY;
    }
    assert_notices(searched, &scores[3], 0.01f);
    ids[SEARCH_K - 1] = ids[SEARCH_K];
    scores[SEARCH_K - 1] = scores[SEARCH_K];
    assert(!accepts(searched));
}

static void test_halves_hold_the_same_numbers(void)
{
    uint16_t halves[COUNT];
    data_fill_halves(halves, 5, COUNT);
    for (int i = 0; i < COUNT; i++)
        assert(number_as_double(number_load(DTYPE_F16, &halves[i])) == data_float(5 + i));
}

int main(void)
{
    test_one_lost_update_shows();
    test_a_moved_end_or_an_extra_iteration_shows();
    test_a_missed_neighbour_shows();
    test_halves_hold_the_same_numbers();
    return 0;
}
