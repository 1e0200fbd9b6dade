/* Searches of an index, and their check. One thread in each process.
 *
 * A task is two files, which bench/harness/corpus.py makes. One is the rows. The other is a struct
 * task_header, the queries as f32, the numbers of each one's best rows as i64, and their scores as f64.
 * The index holds `copies` of the rows, each with its columns turned by TASK_TURN_COLUMNS more. */
#ifndef BENCH_INDEX_H
#define BENCH_INDEX_H

#include "bench/client/client.h"

/* The one field is a row's number modulo this, and a filter asks for the query's number modulo this. */
#define TASK_TENANTS 100
#define TASK_TURN_COLUMNS 37
#define TASK_ID_STEP 1000003 /* an id is this times a row's number, as callers' ids are seldom dense */

struct task_header {
    size_t rows, dims, element_bytes, by_l2, queries, k, filtered, copies;
};

struct task {
    const char *name; /* of the index, or with `plain` of a buffer for knn */
    bool plain;
    const struct task_header *header;
    const char *rows;
    const float *queries;
    const int64_t *best;
    const double *scores;
    size_t rows_bytes, answers_bytes;
};

/* From a command's first three words: the two files and the name. */
struct task task_open(const struct command *command);
void task_close(struct task *task);
const char *task_metric(const struct task *task);
gpucomm_dtype task_dtype(const struct task *task);
const float *task_query(const struct task *task, size_t call);
/* `number` counts through all the copies. */
void task_copy_row(const struct task *task, size_t number, char *row);
/* A row other than the expected one may stand in a place only if its exact score is the same but for f32's
 * rounding. */
void task_check(const struct task *task, size_t call, const int64_t *ids, const float *scores);

/* Sends an upsert of the rows with these numbers, and does not wait. Numbers past the last copy are rows of
 * the first with their signs changed, which no query is near. Only those of f16 may be. */
#define UPSERT_MAX_ROWS 8192
void index_send_upsert(const struct task *task, const size_t *numbers, size_t count);
/* The result of the oldest request. */
const gpucomm_value *index_receive(uint64_t *id);

#endif
