/* Cuts text into rows and cells, in fixed memory however long a line is. It knows line ends, separators,
 * quotes, blank lines and comments, and nothing of numbers. Main thread. */
#ifndef CLIENT_CLI_FILE_CELLS_H
#define CLIENT_CLI_FILE_CELLS_H

#include "client/cli/file/spool.h"

#define CELL_BYTES 512
#define CELLS_BLANKS ' ' /* as a separator: any run of spaces and tabs */

struct cell {
    char text[CELL_BYTES]; /* without its quotes and the blanks around it */
    size_t length;
    bool last; /* of its row */
};

/* Saving and restoring this reads a part of the text again. */
struct cells_place {
    uint64_t offset, line;
};

struct cells {
    const struct spool *file;
    struct error error; /* once its code is set, the text seems to end */
    int separator;
    struct cells_place place;
    uint64_t window_offset;
    size_t window_bytes;
    char window[1 << 16];
};

void cells_init(struct cells *cells, const struct spool *file);
void cells_skip_line(struct cells *cells);
/* Moves past a spreadsheet's "sep=;" line, if one is here, and returns its separator or 0. */
int cells_declared_separator(struct cells *cells);

/* Moves to the next line that has cells. False at the end of the text. */
bool cells_next_row(struct cells *cells);
void cells_next(struct cells *cells, struct cell *cell);

/* Moves past this row and returns the separator that it seems to use, or 0 if it is one word. */
int cells_guess_separator(struct cells *cells, bool decimal_comma);

/* Whether the text starts with one of a spreadsheet's error values, such as #N/A. */
bool cells_is_error_value(const char *text);

#endif
