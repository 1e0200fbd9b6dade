/* Checks ids and vectors. Any thread. */
#include "client/lib/rows.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define F16_EXPONENT 0x7c00u
#define F16_OVERFLOW 65520.0f /* the least that rounds to infinity */

static int compare_ids(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

static size_t count_rising(const int64_t *ids, size_t count)
{
    size_t i = 0;
    while (i < count && (!i || ids[i - 1] < ids[i]))
        i++;
    return i;
}

int rows_check_ids(const int64_t *ids, size_t count, struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        if (ids[i] < 0)
            return error_set(error, ERROR_BAD_ARGUMENT, "id %" PRId64 " is negative", ids[i]);
    }
    if (count < 2 || count_rising(ids, count) == count)
        return 0;
    int64_t *sorted = malloc(count * sizeof *ids);
    if (!sorted)
        return error_set(error, ERROR_NO_MEMORY, "this process is out of memory");
    qsort(memcpy(sorted, ids, count * sizeof *ids), count, sizeof *ids, compare_ids);
    size_t rising = count_rising(sorted, count);
    if (rising < count)
        error_set(error, ERROR_BAD_ARGUMENT, "id %" PRId64 " is repeated", sorted[rising]);
    free(sorted);
    return rising < count ? -1 : 0;
}

size_t rows_count_finite(const void *values, size_t count, enum dtype dtype, enum dtype stored)
{
    const uint16_t *halves = values;
    const float *singles = values, bound = stored == DTYPE_F16 ? F16_OVERFLOW : INFINITY;
    size_t i = 0;
    if (dtype == DTYPE_F16) {
        while (i < count && (halves[i] & F16_EXPONENT) != F16_EXPONENT)
            i++;
    } else {
        while (i < count && fabsf(singles[i]) < bound)
            i++;
    }
    return i;
}
