/* Creates, describes and deletes buffers, and checks spans against them. The connection's thread. */
#include "client/lib/buffer.h"

#include <inttypes.h>

#include "client/lib/value.h"
#include "proto/dtype.h"

int gpucomm_create(gpucomm *client, const char *name, const gpucomm_array *array, unsigned flags)
{
    gpucomm_value dims[GPUCOMM_MAX_RANK];
    uint64_t bytes;
    if (!value_array_bytes(array, &bytes))
        return FAILURE(GPUCOMM_BAD_ARGUMENT, "the new buffer has a bad dtype, rank or size");
    if (flags & ~(unsigned)(GPUCOMM_KEEP | GPUCOMM_TEMP | GPUCOMM_SHARED))
        return FAILURE(GPUCOMM_BAD_ARGUMENT, "a new buffer's flags are KEEP, TEMP and SHARED");
    int code = gpucomm_call(
        client, "buffer.create",
        GPUCOMM_ITEMS(gpucomm_text("name", name), gpucomm_text("dtype", gpucomm_dtype_name(array->dtype)),
                      value_shape(array, dims), gpucomm_bool("keep", flags & GPUCOMM_KEEP),
                      gpucomm_bool("temp", flags & GPUCOMM_TEMP),
                      gpucomm_bool("shared", flags & GPUCOMM_SHARED)),
        NULL);
    if (code || !array->data || !bytes)
        return code;
    uint64_t session = client->session;
    code = gpucomm_write(client, &(gpucomm_span){name, array->dtype, 0, 0, gpucomm_array_count(array)},
                         array->data);
    if (code && session == client->session)
        request_post(client, REQUEST("buffer.delete", gpucomm_text("name", name)));
    return code;
}

int gpucomm_delete(gpucomm *client, const char *name)
{
    return gpucomm_call(client, "buffer.delete", GPUCOMM_ITEMS(gpucomm_text("name", name)), NULL);
}

/* A buffer may be listed as "name" and asked for as "owner/name". */
static bool is_named(const gpucomm_value *entry, const char *name)
{
    const char *listed = gpucomm_to_text(gpucomm_get(entry, "name"), "");
    const char *owner = gpucomm_to_text(gpucomm_get(entry, "owner"), "");
    size_t length = strlen(owner);
    return !strcmp(listed, name) ||
           (!strncmp(name, owner, length) && name[length] == '/' && !strcmp(listed, name + length + 1));
}

int gpucomm_describe(gpucomm *client, const char *name, gpucomm_array *array)
{
    const gpucomm_value *list;
    int code =
        request_call(client, &(struct codec_request){.method = "buffer.list"}, &client->inner, &list, NULL);
    if (code)
        return code;
    for (size_t i = 0; list->type == GPUCOMM_LIST && i < list->count; i++) {
        if (is_named(&list->as.items[i], name) && value_array_form(&list->as.items[i], array))
            return GPUCOMM_OK;
    }
    /* The daemon knows why: the name may be malformed, or the buffer lost in a fault. */
    code = gpucomm_call(client, "buffer.read",
                        GPUCOMM_ITEMS(gpucomm_text("name", name), gpucomm_int("count", 0)), NULL);
    return code ? code : FAILURE(GPUCOMM_NOT_FOUND, "no buffer is listed as %s", name);
}

int span_check(const gpucomm_span *span, size_t *bytes)
{
    if (!span->name || !gpucomm_dtype_size(span->dtype) || span->flags & ~(unsigned)GPUCOMM_LIVE)
        return FAILURE(GPUCOMM_BAD_ARGUMENT, "a span needs a name, a known dtype, and no flag but LIVE");
    if (span->offset > SHAPE_MAX_ELEMENTS || span->count > SHAPE_MAX_ELEMENTS)
        return FAILURE(GPUCOMM_BAD_ARGUMENT, "the span's offset or count is beyond any buffer");
    *bytes = span->count * gpucomm_dtype_size(span->dtype);
    return GPUCOMM_OK;
}

int span_check_dtype(const gpucomm_span *span, gpucomm_dtype actual)
{
    if (actual == span->dtype)
        return GPUCOMM_OK;
    return FAILURE(GPUCOMM_BAD_ARGUMENT, "buffer %s is %s, not %s", span->name, gpucomm_dtype_name(actual),
                   gpucomm_dtype_name(span->dtype));
}

int span_verify(gpucomm *client, const gpucomm_span *span)
{
    gpucomm_array buffer;
    int code = gpucomm_describe(client, span->name, &buffer);
    if (code)
        return code;
    if (span->offset + span->count > gpucomm_array_count(&buffer))
        return FAILURE(GPUCOMM_BAD_ARGUMENT,
                       "offset %" PRIu64 " and count %" PRIu64 " run past the %" PRIu64
                       " elements of buffer %s",
                       span->offset, span->count, gpucomm_array_count(&buffer), span->name);
    return span_check_dtype(span, buffer.dtype);
}
