/* A task's files, and the check of an answer against them. One thread. */
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bench/client/index.h"

#define TOLERANCE 5e-6 /* of the score */

static const void *map_file(const char *path, size_t *size_bytes)
{
    struct stat status;
    int descriptor = open(path, O_RDONLY);
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        measure_fail("cannot read %s", path);
    *size_bytes = (size_t)status.st_size;
    void *data = mmap(NULL, *size_bytes, PROT_READ, MAP_SHARED, descriptor, 0);
    if (data == MAP_FAILED)
        measure_fail("cannot map %s", path);
    close(descriptor);
    return data;
}

struct task task_open(const struct command *command)
{
    struct task task = {.name = command_word(command, 2)};
    task.rows = map_file(command_word(command, 0), &task.rows_bytes);
    const struct task_header *header = task.header = map_file(command_word(command, 1), &task.answers_bytes);
    task.queries = (const void *)(header + 1);
    task.best = (const void *)(task.queries + header->queries * header->dims);
    task.scores = (const void *)(task.best + header->queries * header->k);
    return task;
}

void task_close(struct task *task)
{
    munmap((void *)task->rows, task->rows_bytes);
    munmap((void *)task->header, task->answers_bytes);
}

const char *task_metric(const struct task *task)
{
    return task->header->by_l2 ? "l2" : "cosine";
}

gpucomm_dtype task_dtype(const struct task *task)
{
    return task->header->element_bytes == 2 ? GPUCOMM_F16 : GPUCOMM_F32;
}

const float *task_query(const struct task *task, size_t call)
{
    return task->queries + call % task->header->queries * task->header->dims;
}

void task_copy_row(const struct task *task, size_t number, char *row)
{
    const struct task_header *header = task->header;
    size_t row_bytes = header->dims * header->element_bytes;
    size_t turn_bytes = number / header->rows * TASK_TURN_COLUMNS % header->dims * header->element_bytes;
    const char *source = task->rows + number % header->rows * row_bytes;
    memcpy(row + turn_bytes, source, row_bytes - turn_bytes);
    memcpy(row, source + row_bytes - turn_bytes, turn_bytes);
}

static double from_half(uint16_t bits)
{
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
    return bits >> 15 ? -size : size;
}

static double exact_score(const struct task *task, const float *query, size_t number)
{
    union {
        float singles[SEARCH_MAX_COLUMNS];
        uint16_t halves[SEARCH_MAX_COLUMNS];
    } row;
    task_copy_row(task, number, (char *)&row);
    double distance = 0, product = 0, row_square = 0, query_square = 0;
    for (size_t i = 0; i < task->header->dims; i++) {
        double x = task_dtype(task) == GPUCOMM_F16 ? from_half(row.halves[i]) : (double)row.singles[i];
        double q = (double)query[i];
        distance += (x - q) * (x - q);
        product += x * q;
        row_square += x * x;
        query_square += q * q;
    }
    return task->header->by_l2 ? distance : product / sqrt(row_square * query_square);
}

static bool is_near(double score, double expected)
{
    return fabs(score - expected) <= TOLERANCE * fabs(expected);
}

static bool may_stand_in(const struct task *task, size_t query, const int64_t *ids, size_t place)
{
    const struct task_header *header = task->header;
    int64_t step = task->plain ? 1 : TASK_ID_STEP;
    size_t number = (size_t)(ids[place] / step);
    if (ids[place] < 0 || ids[place] % step || number >= header->rows * header->copies ||
        (header->filtered && number % TASK_TENANTS != query % TASK_TENANTS))
        return false;
    for (size_t other = 0; other < header->k; other++)
        if (other != place && ids[other] == ids[place])
            return false;
    return is_near(exact_score(task, task_query(task, query), number),
                   task->scores[query * header->k + place]);
}

void task_check(const struct task *task, size_t call, const int64_t *ids, const float *scores)
{
    size_t query = call % task->header->queries, first = query * task->header->k;
    for (size_t place = 0; place < task->header->k; place++) {
        int64_t id = task->best[first + place] * (task->plain ? 1 : TASK_ID_STEP);
        double score = task->scores[first + place];
        if (!is_near((double)scores[place], score) ||
            (ids[place] != id && !may_stand_in(task, query, ids, place)))
            measure_fail("wrong result: place %zu of query %zu on %s has id %lld at %.9g, not %lld at %.9g",
                         place, query, task->name, (long long)ids[place], (double)scores[place],
                         (long long)id, score);
    }
}
