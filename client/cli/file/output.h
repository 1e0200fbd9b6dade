/* Writes an array, piece by piece, to a file or to standard output. A regular file is replaced only once the
 * new one is whole. Main thread. */
#ifndef CLIENT_CLI_FILE_OUTPUT_H
#define CLIENT_CLI_FILE_OUTPUT_H

#include <stdio.h>

#include "proto/dtype.h"
#include "proto/error.h"

/* The first five are in the order of the words of --format. */
enum output_format { OUTPUT_TEXT, OUTPUT_CSV, OUTPUT_TSV, OUTPUT_NPY, OUTPUT_RAW, OUTPUT_JSON, OUTPUT_PLOT };

struct output {
    enum output_format format;
    enum dtype dtype;
    struct shape shape;
    uint64_t next;
    FILE *stream;
    char *path, *draft_path; /* NULL unless a file is being replaced */
    struct plot *plot;
};

/* By the path's suffix; text if it says nothing. */
enum output_format output_format_of(const char *path);

/* A `path` of NULL or "-" is standard output, and the only place for JSON and plots. After success, end with
 * output_close. Errors read well after "FILE: ". */
int output_open(struct output *output, const char *path, enum output_format format, struct error *error);
int output_begin(struct output *output, enum dtype dtype, const struct shape *shape, struct error *error);
int output_write(struct output *output, const void *elements, size_t length_bytes, struct error *error);
/* Unless `whole`, an earlier file of that name is left as it was. A plot is the caller's to draw first. */
int output_close(struct output *output, bool whole, struct error *error);

#endif
