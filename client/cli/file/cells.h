/* Cuts text into cells, in fixed memory however long a line is. It knows line ends, separators, quotes, lists
 * in brackets and the comments that end a line. Main thread. */
#ifndef CLIENT_CLI_FILE_CELLS_H
#define CLIENT_CLI_FILE_CELLS_H

#include "client/cli/file/scan.h"
#include "client/cli/file/table.h"

#define CELL_BYTES 512
#define CELLS_BLANKS ' ' /* as a separator: any run of spaces and tabs */

struct cell {
    char text[CELL_BYTES]; /* without its quotes and the blanks around it */
    size_t length;
    bool too_long; /* `text` is only its start */
    bool quoted;
    bool last; /* of its row */
    bool list; /* of numbers in brackets, which begins at `list_place` */
    struct scan_place list_place;
};

struct cells {
    struct scan scan;
    const struct table_options *options;
    int separator;
    bool words;    /* rows start with a word of any characters, so quotes and brackets are letters */
    bool one_line; /* no quote reaches into the next line: this one may be a comment */
    bool saw_hash; /* a # has been judged, perhaps wrongly */
    /* Of the first row with numbers: its cells, and those up to the last that is not empty. 0 until known. */
    uint64_t width, filled_width;
    bool starts_with_number;
    uint64_t titles_line; /* the latest comment that could name the columns, or 0 */
};

void cells_init(struct cells *cells, const struct spool *file, const struct table_options *options);
/* Forgets what has been learnt of the table, and stays in place. */
void cells_reset(struct cells *cells);
/* Moves past a spreadsheet's "sep=;" line, if one is here, and returns its separator or 0. */
int cells_declared_separator(struct cells *cells);

/* Moves to the next line that is not blank, and returns its first mark. EOF at the end of the text. */
int cells_next_line(struct cells *cells);
void cells_next(struct cells *cells, struct cell *cell);

/* Moves past this row and returns the separator that it seems to use, or 0 if it is one word. */
int cells_guess_separator(struct cells *cells);

/* Whether the options leave out the first column, which may then hold anything. */
bool cells_have_labels(const struct cells *cells);

#endif
