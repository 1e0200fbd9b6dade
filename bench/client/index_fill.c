/* Makes, fills and deletes indexes. One thread. */
#include <string.h>

#include "bench/client/index.h"

#define UPSERTS_IN_FLIGHT 4

static void copy_far_row(const struct task *task, size_t number, uint16_t *row)
{
    task_copy_row(task, number % task->header->rows, (char *)row);
    for (size_t i = 0; i < task->header->dims; i++)
        row[i] ^= 0x8000;
}

void index_send_upsert(const struct task *task, const size_t *numbers, size_t count)
{
    static int64_t ids[UPSERT_MAX_ROWS], tenants[UPSERT_MAX_ROWS];
    static float rows[UPSERT_MAX_ROWS * SEARCH_MAX_COLUMNS];
    const struct task_header *header = task->header;
    for (size_t i = 0; i < count; i++) {
        void *row = (char *)rows + i * header->dims * header->element_bytes;
        ids[i] = (int64_t)numbers[i] * TASK_ID_STEP;
        tenants[i] = (int64_t)numbers[i] % TASK_TENANTS;
        if (numbers[i] < header->rows * header->copies)
            task_copy_row(task, numbers[i], row);
        else
            copy_far_row(task, numbers[i], row);
    }
    gpucomm_array id_array = {GPUCOMM_I64, 1, {count}, ids}, fields = {GPUCOMM_I64, 2, {count, 1}, tenants};
    gpucomm_array vectors = {task_dtype(task), 2, {count, header->dims}, rows};
    CHECK(gpucomm_send(client, "index.upsert",
                       GPUCOMM_ITEMS(gpucomm_text("name", task->name), gpucomm_inline("ids", &id_array),
                                     gpucomm_inline("vectors", &vectors), gpucomm_inline("fields", &fields)),
                       NULL));
}

const gpucomm_value *index_receive(uint64_t *id)
{
    gpucomm_reply reply;
    CHECK(gpucomm_receive(client, CALL_TIMEOUT_MS, &reply));
    CHECK(reply.code);
    if (id)
        *id = reply.id;
    return reply.result;
}

/* The device memory for each row. */
static double listed_bytes(const char *name, size_t rows)
{
    const gpucomm_value *list;
    CHECK(gpucomm_call(client, "index.list", NULL, 0, &list));
    for (size_t i = 0; i < list->count; i++) {
        const gpucomm_value *entry = &list->as.items[i];
        if (strcmp(gpucomm_to_text(gpucomm_get(entry, "name"), ""), name) == 0 &&
            gpucomm_to_int(gpucomm_get(entry, "rows"), -1) == (int64_t)rows)
            return gpucomm_to_float(gpucomm_get(entry, "bytes"), 0) / (double)rows;
    }
    measure_fail("wrong result: %s is not listed with %zu rows", name, rows);
}

/* Words: the task, the index's dtype, and 1 to keep it. Reports the time and the device memory for a row. */
void run_index_fill(const struct command *command)
{
    static size_t numbers[UPSERT_MAX_ROWS];
    struct task task = task_open(command);
    gpucomm_value field = gpucomm_text(NULL, "tenant");
    CHECK(gpucomm_call(client, "index.create",
                       GPUCOMM_ITEMS(gpucomm_text("name", task.name), gpucomm_uint("dims", task.header->dims),
                                     gpucomm_text("dtype", command_word(command, 3)),
                                     gpucomm_text("metric", task_metric(&task)),
                                     gpucomm_list("fields", &field, 1),
                                     gpucomm_bool("keep", command_number(command, 4))),
                       NULL));
    size_t total = task.header->rows * task.header->copies;
    double start_us = measure_now_us();
    for (size_t sent = 0; sent < total;) {
        size_t count = 0;
        while (count < UPSERT_MAX_ROWS && sent < total)
            numbers[count++] = sent++;
        index_send_upsert(&task, numbers, count);
        while (gpucomm_pending(client) >= (sent < total ? UPSERTS_IN_FLIGHT : 1))
            index_receive(NULL);
    }
    measure_report_value("row", (measure_now_us() - start_us) / (double)total);
    measure_report_value("bytes", listed_bytes(task.name, total));
    task_close(&task);
}

void run_index_delete(const struct command *command)
{
    CHECK(gpucomm_call(client, "index.delete", GPUCOMM_ITEMS(gpucomm_text("name", command_word(command, 0))),
                       NULL));
}
