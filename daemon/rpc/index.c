/* Serves the methods of indexes. Loop thread. */
#include "daemon/index/index.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/rpc/array.h"
#include "daemon/rpc/method.h"

#define LIST_ENTRY_BYTES 512
#define LIST_ENTRY_VALUES 32

static const char *const dtypes[] = {"f32", "f16", NULL};

static struct index *find(const struct request *request, const struct params *params,
                          enum index_intent intent, struct error *error)
{
    struct text text;
    struct name name;
    return param_text(params, KEY_NAME, &text, error) || index_parse_name(&name, request->peer, text, error)
               ? NULL
               : index_find(request->peer, &name, intent, error);
}

/* For a change of names, which the requests behind it take as made. */
static int hold_connection(struct request *request, int status)
{
    if (!status)
        request->conn->blocked = request->blocks = true;
    return status;
}

static int read_fields(struct index_form *form, const struct params *params, struct error *error)
{
    msgpack_object_array list = {0};
    if (param_list(params, KEY_FIELDS, &list, error))
        return -1;
    if (list.size > INDEX_MAX_FIELDS)
        return error_set(error, ERROR_BAD_ARGUMENT, "an index has at most %d fields", INDEX_MAX_FIELDS);
    for (uint32_t i = 0; i < list.size; i++) {
        struct text text;
        if (!object_text(&list.ptr[i], &text) || !text_is_name(text))
            return error_set(error, ERROR_BAD_ARGUMENT, "each of fields must be a name: " TEXT_NAME_RULE);
        for (uint32_t other = 0; other < i; other++)
            if (text_is(text, form->fields[other]))
                return error_set(error, ERROR_BAD_ARGUMENT, "fields has '%s' twice", form->fields[other]);
        text_copy(form->fields[form->field_count++], text);
    }
    return 0;
}

int serve_index_create(struct request *request, const struct params *params, struct error *error)
{
    struct name name = {.owner = request->peer->user};
    struct index_form form = {.metric = INDEX_L2};
    uint64_t dims = 0;
    int is_f16 = 0;
    if (param_name(params, KEY_NAME, name.text, error) ||
        param_uint(params, KEY_DIMS, 1, INDEX_MAX_DIMS, &dims, error) ||
        param_word(params, KEY_DTYPE, dtypes, &is_f16, error) ||
        param_word(params, KEY_METRIC, index_metrics, &form.metric, error) ||
        read_fields(&form, params, error) || param_bool(params, KEY_KEEP, &form.keep, error) ||
        param_bool(params, KEY_SHARED, &form.shared, error))
        return -1;
    form.dims = (uint32_t)dims;
    form.dtype = is_f16 ? DTYPE_F16 : DTYPE_F32;
    return hold_connection(request, index_create(&name, &form, request_keep(request, 0, NULL), error));
}

int serve_index_rename(struct request *request, const struct params *params, struct error *error)
{
    char to[WIRE_MAX_NAME + 1];
    bool replace = false;
    struct index *index = find(request, params, INDEX_WRITE, error);
    if (!index || param_name(params, KEY_TO, to, error) || param_bool(params, KEY_REPLACE, &replace, error))
        return -1;
    return hold_connection(request, index_rename(index, to, replace, request_keep(request, 0, NULL), error));
}

int serve_index_delete(struct request *request, const struct params *params, struct error *error)
{
    struct index *index = find(request, params, INDEX_DELETE, error);
    return index ? hold_connection(request, index_delete(index, request_keep(request, 0, NULL), error)) : -1;
}

static int read_ids(struct array *ids, const struct params *params, struct error *error)
{
    char shape[SHAPE_TEXT_BYTES];
    if (array_read(ids, params->values[KEY_IDS], DTYPE_I64, error))
        return error_prefix(error, "ids");
    if (ids->dtype == DTYPE_I64 && ids->shape.rank == 1)
        return 0;
    return error_set(error, ERROR_BAD_ARGUMENT, "ids is %s of shape %s but must be i64 of shape [m]",
                     dtype_name(ids->dtype), shape_format(&ids->shape, shape));
}

/* With a row for each id. One with no elements may be left out, or be an empty list. */
static int read_table(struct array *table, const msgpack_object *given, const char *name, bool of_floats,
                      struct shape wanted, struct error *error)
{
    char shape[SHAPE_TEXT_BYTES], other[SHAPE_TEXT_BYTES];
    bool is_empty = !wanted.dims[0] || !wanted.dims[1];
    *table = (struct array){.dtype = of_floats ? DTYPE_F32 : DTYPE_I64, .bytes = ""};
    if (given && array_read(table, given, table->dtype, error))
        return error_prefix(error, name);
    if (!given && !is_empty)
        return error_set(error, ERROR_BAD_ARGUMENT,
                         "%s is missing; the index has %" PRIu64 " of them for each row", name,
                         wanted.dims[1]);
    if (of_floats ? table->dtype != DTYPE_F32 && table->dtype != DTYPE_F16 : table->dtype != DTYPE_I64)
        return error_set(error, ERROR_BAD_ARGUMENT, "%s has dtype %s but must have %s", name,
                         dtype_name(table->dtype), of_floats ? "f32 or f16" : "i64");
    if (shape_equal(&table->shape, &wanted) || (is_empty && !table->count && table->shape.rank < 2))
        return 0;
    return error_set(error, ERROR_BAD_ARGUMENT, "%s has shape %s, but these ids and this index need %s", name,
                     shape_format(&table->shape, shape), shape_format(&wanted, other));
}

static int store(const struct array *array, const char *name, void *to, struct error *error)
{
    return array_store(array, to, error) ? error_prefix(error, name) : 0;
}

int serve_index_upsert(struct request *request, const struct params *params, struct error *error)
{
    struct array ids, vectors, fields;
    struct index *index = find(request, params, INDEX_WRITE, error);
    if (!index || request_check_backlog(request, error) || read_ids(&ids, params, error) ||
        read_table(&vectors, params->values[KEY_VECTORS], "vectors", true,
                   (struct shape){2, {ids.count, index->form.dims}}, error) ||
        read_table(&fields, params->values[KEY_FIELDS], "fields", false,
                   (struct shape){2, {ids.count, index->form.field_count}}, error))
        return -1;
    struct index_rows *rows = index_rows_make(ids.count, &index->form, vectors.dtype, error);
    if (!rows || store(&ids, "ids", rows->ids, error) || store(&vectors, "vectors", rows->vectors, error) ||
        store(&fields, "fields", rows->fields, error)) {
        free(rows);
        return -1;
    }
    uint64_t weight_bytes =
        (ids.count + fields.count) * sizeof(int64_t) + vectors.count * dtype_size(vectors.dtype);
    return index_edit(index, INDEX_UPSERT, rows, request->peer->user,
                      request_keep(request, weight_bytes, NULL), error);
}

static int answer_remove(struct request *request, void *removed, struct error *error)
{
    (void)error;
    msgpack_packer *packer = request_answer(request);
    msgpack_pack_map(packer, 1);
    pack_key_uint(packer, "removed", *(uint64_t *)removed);
    return 0;
}

static uint64_t read_bytes(const struct index_form *form, uint64_t count)
{
    return count * (1 + form->dims * dtype_size(form->dtype) + form->field_count * sizeof(int64_t));
}

static int check_read(const struct request *request, const struct index *index, uint64_t count,
                      struct error *error)
{
    if (read_bytes(&index->form, count) <= WIRE_MAX_DATA_BYTES)
        return request_check_room(request, read_bytes(&index->form, count), error);
    return error_set(error, ERROR_LIMIT, "%" PRIu64 " rows are more than a reply carries; read them in parts",
                     count);
}

static void pack_table(msgpack_packer *packer, const char *key, enum dtype dtype, struct shape shape,
                       const void *first, size_t offset, size_t stride_bytes)
{
    size_t row_bytes = shape.dims[1] * dtype_size(dtype);
    pack_key_array(packer, key, strlen(key), dtype, &shape, shape.dims[0] * row_bytes);
    for (uint64_t i = 0; i < shape.dims[0] && row_bytes; i++)
        msgpack_pack_bin_body(packer, (const char *)first + offset + i * stride_bytes, row_bytes);
}

static int answer_read(struct request *request, void *result, struct error *error)
{
    const struct index_reading *reading = result;
    const struct index_form *form = &reading->index->form;
    uint64_t count = reading->rows.count;
    /* An index of a wider dtype may have taken the name. */
    if (read_bytes(form, count) > WIRE_MAX_DATA_BYTES)
        return check_read(request, reading->index, count, error);
    msgpack_packer *packer = request_answer(request);
    msgpack_pack_map(packer, 3);
    pack_key_array(packer, "found", strlen("found"), DTYPE_U8, &(struct shape){1, {count}}, count);
    for (uint64_t i = 0; i < count; i++)
        msgpack_pack_bin_body(packer, &(char){(char)(reading->rows.rows[i] != INDEX_NO_ROW)}, 1);
    pack_table(packer, "vectors", form->dtype, (struct shape){2, {count, form->dims}}, reading->rows.vectors,
               0, reading->index->store.vector_bytes);
    pack_table(packer, "fields", DTYPE_I64, (struct shape){2, {count, form->field_count}},
               reading->rows.columns, sizeof(int64_t), (1 + form->field_count) * sizeof(int64_t));
    return 0;
}

static int serve_by_ids(struct request *request, const struct params *params, bool reads, struct error *error)
{
    struct array ids;
    struct index *index = find(request, params, reads ? INDEX_READ : INDEX_WRITE, error);
    if (!index || request_check_backlog(request, error) || read_ids(&ids, params, error) ||
        (reads && check_read(request, index, ids.count, error)))
        return -1;
    struct index_rows *rows = index_rows_make(ids.count, NULL, DTYPE_F32, error);
    if (!rows || store(&ids, "ids", rows->ids, error)) {
        free(rows);
        return -1;
    }
    uint64_t weight_bytes = ids.count * sizeof(int64_t) + (reads ? read_bytes(&index->form, ids.count) : 0);
    return index_edit(index, reads ? INDEX_FETCH : INDEX_REMOVE, rows, request->peer->user,
                      request_keep(request, weight_bytes, reads ? answer_read : answer_remove), error);
}

int serve_index_remove(struct request *request, const struct params *params, struct error *error)
{
    return serve_by_ids(request, params, false, error);
}

int serve_index_read(struct request *request, const struct params *params, struct error *error)
{
    return serve_by_ids(request, params, true, error);
}

static void pack_index(msgpack_packer *packer, const struct index *index, const struct user *asker)
{
    const struct index_form *form = &index->form;
    char name[NAME_FULL_BYTES];
    msgpack_pack_map(packer, 12);
    pack_key_text(packer, "name", name_format(&index->name, asker, name));
    pack_key_text(packer, "owner", index->name.owner->name);
    pack_key_uint(packer, "dims", form->dims);
    pack_key_text(packer, "dtype", dtype_name(form->dtype));
    pack_key_text(packer, "metric", index_metrics[form->metric]);
    pack_text(packer, "fields");
    msgpack_pack_array(packer, form->field_count);
    for (uint32_t i = 0; i < form->field_count; i++)
        pack_text(packer, form->fields[i]);
    pack_key_uint(packer, "rows", index->store.rows);
    pack_key_uint(packer, "bytes", index_device_bytes(index));
    pack_key_bool(packer, "keep", form->keep);
    pack_key_bool(packer, "shared", form->shared);
    pack_key_bool(packer, "loading", index->is_loading);
    pack_text(packer, "error");
    pack_error(packer, index->trouble.code, index->trouble.text);
}

/* Other users' indexes are left out once they would make the list too long. */
static bool is_listed(const struct index *index, const struct peer *peer, size_t *others)
{
    return index->name.owner == peer->user ||
           (index_is_visible(index, peer) && ++*others <= WIRE_MAX_VALUES / 2 / LIST_ENTRY_VALUES);
}

int serve_index_list(struct request *request, const struct params *params, struct error *error)
{
    (void)params;
    size_t count = 0, others = 0;
    for (const struct index *index = index_first(); index; index = TAILQ_NEXT(index, link))
        count += is_listed(index, request->peer, &others);
    if (request_check_room(request, count * LIST_ENTRY_BYTES, error))
        return -1;
    msgpack_packer *packer = request_answer(request);
    msgpack_pack_array(packer, count);
    others = 0;
    for (const struct index *index = index_first(); index; index = TAILQ_NEXT(index, link))
        if (is_listed(index, request->peer, &others))
            pack_index(packer, index, request->peer->user);
    return 0;
}
