/* An array from a user's file: .npy, .fvecs, .fbin, text or raw. The whole file is checked before any element
 * is handed out, so a bad one changes nothing, and memory is bounded whatever its size. Main thread. */
#ifndef CLIENT_CLI_FILE_INPUT_H
#define CLIENT_CLI_FILE_INPUT_H

#include "client/cli/file/table.h"
#include "proto/npy.h"

#define INPUT_ANY_DTYPE ((1u << DTYPES) - 1)

/* The kinds of option that a file may have no use for. */
enum input_use {
    INPUT_USES_FILE = 1,
    INPUT_USES_DTYPE = 2,
    INPUT_USES_COLUMNS = 4, /* and the index */
    INPUT_USES_TEXT = 8,    /* the empty value, and lines to skip */
    INPUT_USES_TABLE = 16   /* the rest of table_options */
};

struct input_options {
    const char *path; /* for its suffix; may be NULL */
    unsigned dtypes;  /* bit (1 << dtype) for each that will do */
    bool raw;
    const struct shape *shape;  /* to give the elements, or NULL */
    struct table_options table; /* its dtype is set only if the user chose one */
};

struct input {
    enum dtype dtype;
    struct shape shape;
    uint64_t count, next;
    unsigned uses;                /* enum input_use */
    struct table_columns columns; /* zeros unless INPUT_USES_COLUMNS */
    struct table_notes notes;
    struct spool file;
    const char *dtype_advice;
    struct npy_header stored; /* how the elements lie in `file` */
};

/* The dtype that numbers of type `own` take: the user's choice, their own widened, their own, or the nearest
 * that will do. */
enum dtype input_dtype(const struct input_options *options, enum dtype own);

/* Takes over `file`. Call input_close even if it fails. Errors read well after "FILE: ". */
int input_open(struct input *input, struct spool file, const struct input_options *options,
               struct error *error);
/* The same for a copy of an array in memory. */
int input_hold(struct input *input, enum dtype dtype, const struct shape *shape, const void *elements,
               struct error *error);
/* Undoes the widening of a file whose own dtype is `wanted`. */
void input_keep_narrow(struct input *input, enum dtype wanted);
/* Gives the next elements in row-major order. */
int input_take(struct input *input, void *elements, size_t length_bytes, struct error *error);
void input_close(struct input *input);

#endif
