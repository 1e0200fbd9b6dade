/* Ids or a field's values, as a user gives them: 1,2,3 or 100..199 or @FILE or @FILE:COLUMN. Main thread. */
#ifndef CLIENT_CLI_INDEX_INTEGERS_H
#define CLIENT_CLI_INDEX_INTEGERS_H

#include "client/cli/index/matrix.h"

#define INTEGERS_ENDLESS UINT64_MAX

/* Starts as zeros; end with integers_free. */
struct integers {
    uint64_t count;  /* INTEGERS_ENDLESS for a range with no end */
    int64_t *values; /* NULL if they are first + i * step */
    int64_t first, step;
    unsigned uses; /* enum input_use, of the options that its file was read with */
};

/* Whether the text names a column of the matrix's file. Those are read before the matrix, and the rest after.
 */
bool integers_are_within(const char *text, const struct matrix *matrix);
/* The reading options are for the matrix's file if that is text, and otherwise for this one. Those that
 * choose a file's columns or type are for this one only if `matrix` is NULL. `label` starts an error. */
enum cli_status integers_read(struct integers *integers, const char *label, const char *text,
                              struct matrix *matrix);
/* Refuses a range that has no end, or more than `most` values. */
enum cli_status integers_check_count(const struct integers *integers, const char *label, uint64_t most);
/* Writes `count` of them, from the one at `first`, to every `stride`th place. */
void integers_copy(const struct integers *integers, uint64_t first, uint64_t count, int64_t *to,
                   size_t stride);
void integers_free(struct integers *integers);

/* 7 or 2020..2024. An end that is left out is the furthest. */
enum cli_status integers_parse_range(const char *label, const char *text, int64_t *low, int64_t *high);

#endif
