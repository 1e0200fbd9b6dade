/* Reads a table or a JSON array from text, as programs and spreadsheets save it. Where the text could mean
 * two things it fails with the line, the cause, and the option that settles it. Main thread. */
#ifndef CLIENT_CLI_FILE_TABLE_H
#define CLIENT_CLI_FILE_TABLE_H

#include "client/cli/file/spool.h"
#include "proto/dtype.h"

enum table_choice { TABLE_DETECT, TABLE_YES, TABLE_NO };

struct table_options {
    int separator; /* 0 to detect it */
    bool decimal_comma;
    enum table_choice header, index, comments, quotes;
    uint64_t skip_lines;
    uint64_t first_column, last_column; /* to take, from 1; both 0 for all */
    const char *column_name;            /* takes the one column that the header calls so; or NULL */
    const char *empty;                  /* the number that an empty cell stands for, or NULL */
    enum dtype dtype;
    bool dtype_chosen; /* by the user, who then needs no word on rounding */
    bool dtype_fixed;  /* the user cannot choose another */
    bool finite;       /* the caller will refuse nan, so no error advises it */
    bool exact;        /* the numbers are ids or the like: one that may have been rounded is refused */
};

#define TABLE_NOTES 4

/* What was read in the likelier of two ways, for the user to see. */
struct table_notes {
    int count;
    char text[TABLE_NOTES][256];
};

/* Of a table or a matrix: how many it has, and the first that was taken, from 1. */
struct table_columns {
    uint64_t count, first;
};

/* Appends the elements to `elements`. One row or one column gives a vector, except that `exact` numbers under
 * several names stay a row. If the whole text is one array in brackets, it leaves `columns` alone, keeps that
 * shape, and heeds no option on rows or columns. */
int table_read(const struct spool *file, const struct table_options *options, struct spool *elements,
               struct shape *shape, struct table_columns *columns, struct table_notes *notes,
               struct error *error);

/* Adds the note that an integer was rounded. `where` is "line 3" or "element 7". */
void table_note_rounding(struct table_notes *notes, const char *where, const char *number, enum dtype dtype);
/* What follows "does not fit DTYPE" in an error. */
const char *table_advise_dtype(const struct table_options *options);

#endif
