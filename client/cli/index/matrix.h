/* Vectors or queries for an index, from a list or a file, to be taken some rows at a time. Main thread. */
#ifndef CLIENT_CLI_INDEX_MATRIX_H
#define CLIENT_CLI_INDEX_MATRIX_H

#include "client/cli/index/form.h"

/* A part of this size keeps the progress bar moving, and the daemon's other clients from waiting long. */
#define MATRIX_PART_BYTES (16u << 20)

struct matrix {
    const char *word, *path; /* `path` is NULL for a list */
    struct input input;
    uint64_t rows;
    bool is_vector; /* one row, given as such */
    /* The file's columns that hold ids and fields. */
    uint64_t column_count, left_out[FORM_MAX_FIELDS + 1];
    int left_out_count;
    bool has_header;
};

/* `word` is a file, with or without @, or else a list. Always end with matrix_close. */
void matrix_init(struct matrix *matrix, const char *word);
/* Keeps a column, which has been read for something else, out of the vectors. */
void matrix_leave_out(struct matrix *matrix, struct table_columns columns, bool named);
/* Reads it, and holds its width to the index's. */
enum cli_status matrix_open(struct matrix *matrix, const struct form *form, unsigned dtypes);
/* Reads it through, before any row is taken, and refuses a value that is not finite as a `stored`. */
enum cli_status matrix_check_finite(struct matrix *matrix, enum dtype stored);
/* For messages. */
const char *matrix_name(const struct matrix *matrix);
enum cli_status matrix_take(struct matrix *matrix, void *rows, size_t bytes);
/* Also closes the command's other files. */
void matrix_close(struct matrix *matrix);

#endif
