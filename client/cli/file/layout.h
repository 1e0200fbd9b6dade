/* Finds, from a table's first rows, its separator, its header and the columns that hold numbers. Main thread.
 */
#ifndef CLIENT_CLI_FILE_LAYOUT_H
#define CLIENT_CLI_FILE_LAYOUT_H

#include "client/cli/file/cells.h"
#include "client/cli/file/table.h"

/* A row at a glance. Columns count from 0. */
struct layout_row {
    uint64_t line, cells;
    uint64_t begin, end; /* of the cells that are not empty; equal if none is */
    uint64_t names, numbers;
    bool counts;          /* its cells are integers that rise by one... */
    uint64_t counts_from; /* ...from this */
    struct cell first;    /* that is not empty */
};

struct layout {
    uint64_t begin, end;              /* cells outside these columns are empty margins, or the index */
    uint64_t first_line, first_cells; /* of the first row of numbers */
    bool header;
    bool numbered_header; /* the first row of numbers is 0, 1, 2..., as pandas names columns that have no
                             names */
    uint64_t empty_line;  /* the first row of empty cells that was passed over, or 0 */
};

/* Leaves `cells` at the first row of numbers. */
int layout_find(struct cells *cells, const struct table_options *options, struct layout *layout,
                struct error *error);

/* Moves past the row that starts here. */
void layout_survey(struct cells *cells, struct layout_row *row);

/* Whether the cell is the digits of an integer and no more, as a program writes a row's or column's number.
 */
bool layout_is_ordinal(const struct cell *cell, uint64_t *value);
/* Whether the text is a word for a missing value: NA, null, None. */
bool layout_is_missing(const char *text);

#endif
