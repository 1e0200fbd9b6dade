/* Finds, from a table's first rows, its separator, its header and the columns that hold numbers. Main thread.
 */
#ifndef CLIENT_CLI_FILE_LAYOUT_H
#define CLIENT_CLI_FILE_LAYOUT_H

#include "client/cli/file/cells.h"

struct layout {
    uint64_t begin, end;              /* cells outside these columns are empty margins, or the index */
    uint64_t first_line, first_cells; /* of the first row of numbers */
    uint64_t first_filled;            /* its cells up to the last that is not empty, or has a name */
    bool header;
    bool numbered_header;   /* the first row of numbers is 0, 1, 2..., as pandas names columns that have no
                               names */
    uint64_t empty_line;    /* the first row of empty cells that was passed over, or 0 */
    uint64_t declared_rows; /* by the first line of word vectors, or 0 */
};

/* Leaves `cells` at the first row of numbers. `options` are the ones that `cells` reads by; word vectors
 * settle some that the user left open. */
int layout_find(struct cells *cells, struct table_options *options, struct layout *layout,
                struct error *error);

#endif
