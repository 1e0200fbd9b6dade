/* The calls for indexes, in parts where one message is too small. The connection's thread. */
#include <inttypes.h>
#include <sys/param.h>

#include "client/lib/client.h"
#include "client/lib/rows.h"
#include "client/lib/value.h"

int gpucomm_index_create(gpucomm *client, const char *name, uint64_t dims, const gpucomm_value *options,
                         size_t option_count, unsigned flags)
{
    if (flags & ~(unsigned)(GPUCOMM_KEEP | GPUCOMM_SHARED))
        return FAILURE(GPUCOMM_BAD_ARGUMENT, "an index's flags are KEEP and SHARED");
    struct codec_request message =
        *REQUEST("index.create", gpucomm_text("name", name), gpucomm_uint("dims", dims),
                 gpucomm_bool("keep", flags & GPUCOMM_KEEP), gpucomm_bool("shared", flags & GPUCOMM_SHARED));
    message.more = options;
    message.more_count = option_count;
    return request_call(client, &message, NULL, NULL, NULL);
}

int gpucomm_index_rename(gpucomm *client, const char *name, const char *to, unsigned flags)
{
    if (flags & ~(unsigned)GPUCOMM_REPLACE)
        return FAILURE(GPUCOMM_BAD_ARGUMENT, "a rename has no flag but REPLACE");
    return gpucomm_call(
        client, "index.rename",
        GPUCOMM_ITEMS(gpucomm_text("name", name), gpucomm_text("to", to), gpucomm_bool("replace", flags)),
        NULL);
}

int gpucomm_index_delete(gpucomm *client, const char *name)
{
    return gpucomm_call(client, "index.delete", GPUCOMM_ITEMS(gpucomm_text("name", name)), NULL);
}

int gpucomm_indexes(gpucomm *client, gpucomm_value **list)
{
    const gpucomm_value *result;
    int code =
        request_call(client, &(struct codec_request){.method = "index.list"}, &client->inner, &result, NULL);
    *list = code ? NULL : gpucomm_copy(result);
    return code || *list ? code : FAILURE_NO_MEMORY();
}

/* Calls a method whose only keys are a name and ids. */
static int call_with_ids(gpucomm *client, const char *method, const char *name, const int64_t *ids,
                         uint64_t count, const gpucomm_value **result)
{
    gpucomm_array array = {GPUCOMM_I64, 1, {count}, ids};
    return request_call(client, REQUEST(method, gpucomm_text("name", name), gpucomm_inline("ids", &array)),
                        &client->inner, result, NULL);
}

static int check_ids(const int64_t *ids, uint64_t count)
{
    return count > SHAPE_MAX_ELEMENTS || (count && !ids)
               ? FAILURE(GPUCOMM_BAD_ARGUMENT, "the ids are NULL, or more than any index holds")
               : GPUCOMM_OK;
}

int gpucomm_index_remove(gpucomm *client, const char *name, const int64_t *ids, uint64_t count,
                         uint64_t *removed)
{
    uint64_t at = 0, total = 0;
    int code = check_ids(ids, count);
    while (!code) {
        const gpucomm_value *result;
        uint64_t part = MIN(count - at, WIRE_MAX_DATA_BYTES / sizeof *ids), found;
        if ((code = call_with_ids(client, "index.remove", name, at ? ids + at : ids, part, &result)))
            break;
        if (value_natural(result, "removed", &found))
            total += found;
        else
            code = FAILURE(GPUCOMM_PROTOCOL, "the reply to index.remove has no count");
        if ((at += part) == count)
            break;
    }
    if (removed)
        *removed = total;
    return code;
}

/* ---- Rows ---- */

static size_t vector_bytes(const gpucomm_rows *rows)
{
    return rows->dims * gpucomm_dtype_size(rows->dtype);
}

/* As many rows as fit a message with their ids. A reply has a byte for each where a request has an id. */
static uint64_t part_rows(const gpucomm_rows *rows)
{
    return WIRE_MAX_DATA_BYTES / (vector_bytes(rows) + (1 + rows->field_count) * sizeof(int64_t));
}

static int check_rows(const gpucomm_rows *rows)
{
    if (rows->dtype != GPUCOMM_F32 && rows->dtype != GPUCOMM_F16)
        return FAILURE(GPUCOMM_BAD_ARGUMENT, "an index's vectors are f32 or f16");
    if (rows->dims > UINT32_MAX || rows->field_count > UINT32_MAX || !part_rows(rows))
        return FAILURE(GPUCOMM_BAD_ARGUMENT, "the rows have more dims or fields than any index");
    return check_ids(rows->ids, rows->count);
}

/* A reply to index.read. */
struct reading {
    gpucomm_array found, vectors, fields;
};

static bool take_array(const gpucomm_value *map, const char *key, int rank, uint64_t rows,
                       gpucomm_array *array)
{
    return gpucomm_to_array(gpucomm_get(map, key), array) && array->rank == rank && array->shape[0] == rows &&
           (array->data || !gpucomm_array_count(array));
}

static int read_part(gpucomm *client, const gpucomm_rows *rows, uint64_t at, uint64_t count,
                     struct reading *reading)
{
    const gpucomm_value *result;
    int code =
        call_with_ids(client, "index.read", rows->name, at ? rows->ids + at : rows->ids, count, &result);
    if (code)
        return code;
    reading->fields = (gpucomm_array){.dtype = GPUCOMM_I64};
    if (!take_array(result, "found", 1, count, &reading->found) ||
        !take_array(result, "vectors", 2, count, &reading->vectors) ||
        (gpucomm_get(result, "fields") && !take_array(result, "fields", 2, count, &reading->fields)) ||
        reading->found.dtype != GPUCOMM_U8 || reading->fields.dtype != GPUCOMM_I64)
        return FAILURE(GPUCOMM_PROTOCOL, "the reply to index.read is not the rows that were asked for");
    if (reading->vectors.shape[1] != rows->dims || reading->fields.shape[1] != rows->field_count)
        return FAILURE(GPUCOMM_BAD_ARGUMENT,
                       "index %s has %" PRIu64 " dims and %" PRIu64 " fields, not %" PRIu64 " and %" PRIu64,
                       rows->name, reading->vectors.shape[1], reading->fields.shape[1], rows->dims,
                       rows->field_count);
    return GPUCOMM_OK;
}

/* Copies a reply's array to `first` rows into the caller's memory, unless that is NULL. */
static void give_rows(void *to, uint64_t first, const gpucomm_array *array)
{
    size_t bytes = gpucomm_array_count(array) * gpucomm_dtype_size(array->dtype);
    if (to && bytes)
        memcpy((char *)to + first * (bytes / array->shape[0]), array->data, bytes);
}

int gpucomm_index_read(gpucomm *client, const gpucomm_rows *rows, uint8_t *found, void *vectors,
                       int64_t *fields)
{
    uint64_t at = 0;
    int code = check_rows(rows);
    if (code)
        return code;
    do {
        struct reading reading;
        uint64_t count = MIN(rows->count - at, part_rows(rows));
        if ((code = read_part(client, rows, at, count, &reading)))
            return code;
        if (reading.vectors.dtype != rows->dtype)
            return FAILURE(GPUCOMM_BAD_ARGUMENT, "index %s is %s, not %s", rows->name,
                           gpucomm_dtype_name(reading.vectors.dtype), gpucomm_dtype_name(rows->dtype));
        give_rows(found, at, &reading.found);
        give_rows(vectors, at, &reading.vectors);
        give_rows(fields, at, &reading.fields);
        at += count;
    } while (at < rows->count);
    return GPUCOMM_OK;
}

/* Finds what the daemon would refuse only once earlier parts had changed the index, or not at all. */
static int check_whole(gpucomm *client, const gpucomm_rows *rows, const void *vectors)
{
    struct reading reading;
    struct error error;
    if (rows_check_ids(rows->ids, rows->count, &error))
        return error.code == ERROR_NO_MEMORY ? FAILURE_NO_MEMORY()
                                             : FAILURE(GPUCOMM_BAD_ARGUMENT, "%s", error.text);
    int code = read_part(client, rows, 0, 1, &reading);
    if (code)
        return code;
    gpucomm_dtype stored = reading.vectors.dtype;
    size_t count = rows->count * rows->dims;
    size_t finite = rows_count_finite(vectors, count, (enum dtype)rows->dtype, (enum dtype)stored);
    return finite == count ? GPUCOMM_OK
                           : FAILURE(GPUCOMM_BAD_ARGUMENT, "the vector of id %" PRId64 " is not finite in %s",
                                     rows->ids[finite / rows->dims], gpucomm_dtype_name(stored));
}

static const void *row_at(const void *data, uint64_t row, size_t row_bytes)
{
    return data ? (const char *)data + row * row_bytes : NULL;
}

static int upsert_part(gpucomm *client, const gpucomm_rows *rows, uint64_t at, uint64_t count,
                       const void *vectors, const int64_t *fields)
{
    gpucomm_array arrays[] = {
        {GPUCOMM_I64, 1, {count}, row_at(rows->ids, at, sizeof *rows->ids)},
        {rows->dtype, 2, {count, rows->dims}, row_at(vectors, at, vector_bytes(rows))},
        {GPUCOMM_I64, 2, {count, rows->field_count}, row_at(fields, at, rows->field_count * sizeof *fields)}};
    return gpucomm_call(
        client, "index.upsert",
        GPUCOMM_ITEMS(gpucomm_text("name", rows->name), gpucomm_inline("ids", &arrays[0]),
                      gpucomm_inline("vectors", &arrays[1]),
                      rows->field_count ? gpucomm_inline("fields", &arrays[2]) : gpucomm_nil("fields")),
        NULL);
}

int gpucomm_index_upsert(gpucomm *client, const gpucomm_rows *rows, const void *vectors,
                         const int64_t *fields, uint64_t *written)
{
    uint64_t at = 0;
    int code = check_rows(rows);
    if (!code && rows->count && (!vectors || (rows->field_count && !fields)))
        code = FAILURE(GPUCOMM_BAD_ARGUMENT, "the rows' vectors or fields are NULL");
    if (!code && rows->count > part_rows(rows))
        code = check_whole(client, rows, vectors);
    while (!code) {
        uint64_t count = MIN(rows->count - at, part_rows(rows));
        code = upsert_part(client, rows, at, count, vectors, fields);
        if (!code && (at += count) == rows->count)
            break;
    }
    if (written)
        *written = at;
    return code;
}

/* ---- Search ---- */

static bool take_output(const gpucomm_value *result, const char *key, gpucomm_dtype dtype, uint64_t count,
                        gpucomm_array *array)
{
    return gpucomm_to_array(gpucomm_get(gpucomm_get(result, "outputs"), key), array) &&
           array->dtype == dtype && array->rank && gpucomm_array_count(array) == count &&
           (array->data || !count);
}

static gpucomm_value optional(const char *key, const gpucomm_array *array)
{
    return array ? gpucomm_inline(key, array) : gpucomm_nil(key);
}

int gpucomm_index_search(gpucomm *client, const char *name, const gpucomm_array *query, uint64_t k,
                         const gpucomm_filter *filter, int64_t *ids, float *scores)
{
    const gpucomm_value *result;
    gpucomm_array outputs[2];
    gpucomm_filter given = filter ? *filter : (gpucomm_filter){0};
    gpucomm_value args[] = {gpucomm_text("index", name),  gpucomm_inline("query", query),
                            gpucomm_uint("k", k),         optional("low", given.low),
                            optional("high", given.high), optional("among", given.among)};
    int code = request_call(client,
                            REQUEST("run", gpucomm_text("op", "index.search"),
                                    gpucomm_map("args", args, sizeof args / sizeof *args)),
                            &client->inner, &result, NULL);
    if (code)
        return code;
    uint64_t count = (query->rank == 2 ? query->shape[0] : 1) * k;
    if (!take_output(result, "ids", GPUCOMM_I64, count, &outputs[0]) ||
        !take_output(result, "scores", GPUCOMM_F32, count, &outputs[1]))
        return FAILURE(GPUCOMM_PROTOCOL, "the reply to index.search is not k ids and scores for each query");
    give_rows(ids, 0, &outputs[0]);
    give_rows(scores, 0, &outputs[1]);
    return GPUCOMM_OK;
}
