/* Serves buffer.write and buffer.read. Loop thread. */
#include "daemon/work/transfer.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/card/copy.h"
#include "daemon/net/array.h"
#include "daemon/work/buffer.h"
#include "daemon/work/job.h"
#include "daemon/work/shm.h"

/* Data this long is left where it was received, rather than copied on the loop. */
#define IN_PLACE_BYTES (256u << 10)

struct transfer {
    LIST_ENTRY(transfer) link;
    struct access access;
    struct request request;
    struct tie tie; /* of a read */
    struct copy copy;
    uint64_t count, round;
    /* The host's side is one of these, or else `bytes`. */
    struct region *region;
    struct blob *blob;
    struct chunk *chunk;
    char bytes[];
};

/* What a request says, before anything is held. */
struct span {
    struct buffer *buffer;
    uint64_t offset, count, shm_offset;
    struct region *region;
    bool live;
};

static LIST_HEAD(, transfer) transfers;

static void finish(struct transfer *transfer)
{
    LIST_REMOVE(transfer, link);
    tie_undo(&transfer->tie);
    region_release(transfer->region);
    blob_release(transfer->blob);
    free(transfer->chunk);
    access_end(&transfer->access);
    request_release(&transfer->request);
    free(transfer);
}

static void refuse(struct access *access, const struct error *error)
{
    struct transfer *transfer = CONTAINER(access, struct transfer, access);
    request_fail(&transfer->request, error);
    finish(transfer);
}

static void abandon(struct transfer *transfer)
{
    if (transfer->access.begun)
        transfer->copy.abandoned = true;
    else
        finish(transfer);
}

static void cut_read(struct tie *tie)
{
    abandon(CONTAINER(tie, struct transfer, tie));
}

void transfer_refuse_all(const struct error *error)
{
    for (struct transfer *transfer = LIST_FIRST(&transfers), *next; transfer; transfer = next) {
        next = LIST_NEXT(transfer, link);
        if (transfer->access.begun && transfer->copy.up)
            continue;
        request_fail(&transfer->request, error);
        abandon(transfer);
    }
}

static void answer_read(struct transfer *transfer)
{
    const struct buffer *buffer = transfer->access.use.buffer;
    bool heard = !transfer->request.silent;
    msgpack_packer *packer = request_answer(&transfer->request);
    msgpack_pack_map(packer, 2 + (size_t)transfer->access.live + !transfer->region);
    pack_form(packer, buffer->dtype,
              transfer->count == buffer->count ? &buffer->shape : &(struct shape){1, {transfer->count}});
    if (transfer->access.live)
        pack_key_uint(packer, "round", transfer->round);
    if (transfer->region)
        return;
    pack_text(packer, "data");
    msgpack_pack_bin(packer, transfer->copy.size_bytes);
    if (transfer->chunk && heard) {
        output_attach(transfer->request.conn, transfer->chunk);
        transfer->chunk = NULL;
    } else {
        msgpack_pack_bin_body(packer, transfer->copy.host, transfer->copy.size_bytes);
    }
}

static void on_copied(struct copy *copy)
{
    struct transfer *transfer = CONTAINER(copy, struct transfer, copy);
    if (copy->up) {
        stats.counters.bytes_written += copy->size_bytes;
        request_succeed(&transfer->request);
    } else if (!copy->abandoned) {
        stats.counters.bytes_read += copy->size_bytes;
        answer_read(transfer);
    }
    finish(transfer);
}

static void begin(struct access *access)
{
    struct transfer *transfer = CONTAINER(access, struct transfer, access);
    struct buffer *buffer = access->use.buffer;
    if (access->use.writes) {
        buffer->unsaved = true;
        if (transfer->count == buffer->count)
            buffer->partial = buffer->rolled_back = false;
        if (!access->live)
            buffer->round = 0;
    }
    if (access->live)
        transfer->round = access_round(access);
    transfer->copy.address += buffer->block.address;
    copy_start(&transfer->copy);
}

static int read_span(struct span *span, const struct request *request, const struct params *params,
                     bool writes, struct error *error)
{
    *span = (struct span){.count = UINT64_MAX};
    span->buffer = buffer_find_param(request, params, writes ? BUFFER_WRITE : BUFFER_READ, error);
    if (!span->buffer || param_uint(params, KEY_OFFSET, 0, span->buffer->count, &span->offset, error) ||
        param_uint(params, KEY_COUNT, 0, SHAPE_MAX_ELEMENTS, &span->count, error) ||
        param_uint(params, KEY_SHM_OFFSET, 0, INT64_MAX, &span->shm_offset, error) ||
        param_bool(params, KEY_LIVE, &span->live, error))
        return -1;
    if (params->values[KEY_SHM_OFFSET] && !params->values[KEY_SHM])
        return error_set(error, ERROR_BAD_ARGUMENT, "shm_offset needs shm");
    if (params->values[KEY_SHM])
        span->region = shm_find(request, params, error);
    return params->values[KEY_SHM] && !span->region ? -1 : 0;
}

/* Checks the span, and returns a transfer with `own_bytes` of memory, not yet started. */
static struct transfer *prepare(const struct span *span, const struct request *request, bool writes,
                                size_t own_bytes, struct error *error)
{
    const struct buffer *buffer = span->buffer;
    uint64_t element_bytes = dtype_size(buffer->dtype), size_bytes = span->count * element_bytes;
    if (span->offset + span->count > buffer->count) {
        error_set(error, ERROR_BAD_ARGUMENT,
                  "offset %" PRIu64 " and a count of %" PRIu64
                  " elements run past the end of buffer '%s', which has %" PRIu64,
                  span->offset, span->count, buffer->name, buffer->count);
        return NULL;
    }
    if (span->region && span->shm_offset + size_bytes > span->region->size_bytes) {
        error_set(error, ERROR_BAD_ARGUMENT,
                  "shm_offset %" PRIu64 " and a count of %" PRIu64 " elements (%" PRIu64
                  " bytes) run past the end of the region, which has %" PRIu64 " bytes",
                  span->shm_offset, span->count, size_bytes, span->region->size_bytes);
        return NULL;
    }
    if (!span->region && size_bytes > WIRE_MAX_DATA_BYTES && !writes) {
        error_set(error, ERROR_LIMIT,
                  "%" PRIu64 " bytes do not fit in one reply of 64 MiB; read in parts with offset and count, "
                  "or into a region (shm)",
                  size_bytes);
        return NULL;
    }
    if ((!span->live && order_check(span->buffer, writes, request->conn->user, error)) ||
        (!span->region && !writes && request_check_room(request, size_bytes, error)) ||
        request_check_backlog(request, error))
        return NULL;
    struct transfer *transfer = malloc(sizeof *transfer + own_bytes);
    if (!transfer) {
        error_set(error, ERROR_NO_MEMORY, "the daemon has no memory for this transfer");
        return NULL;
    }
    *transfer = (struct transfer){
        .access = {.begin = begin, .refuse = refuse},
        .copy = {.user = request->conn->user,
                 .address = span->offset * element_bytes,
                 .host = span->region ? span->region->host + span->shm_offset : transfer->bytes,
                 .size_bytes = size_bytes,
                 .up = writes,
                 .pinned = span->region != NULL,
                 .done = on_copied},
        .count = span->count,
        .region = span->region,
    };
    return transfer;
}

static void start(struct transfer *transfer, const struct span *span, const struct request *request)
{
    if (transfer->region)
        transfer->region->references++;
    request_keep(&transfer->request, request, transfer->region ? 0 : transfer->copy.size_bytes);
    LIST_INSERT_HEAD(&transfers, transfer, link);
    if (!transfer->copy.up)
        tie_make(&request->conn->listeners, &transfer->tie, cut_read);
    access_start(&transfer->access, span->buffer, request->conn->user, transfer->copy.up, span->live);
}

static int read_data(struct array *array, const msgpack_object *data, const struct buffer *buffer,
                     struct error *error)
{
    struct text bytes;
    size_t element_bytes = dtype_size(buffer->dtype);
    if (object_text(data, &bytes)) {
        *array = (struct array){
            .dtype = buffer->dtype, .count = bytes.length / element_bytes, .bytes = bytes.bytes};
        if (bytes.length % element_bytes)
            return error_set(error, ERROR_BAD_ARGUMENT,
                             "data has %zu bytes, which is not a whole number of %s elements", bytes.length,
                             dtype_name(buffer->dtype));
        return 0;
    }
    if (array_read(array, data, buffer->dtype, error))
        return error_prefix(error, "data");
    if (array->dtype != buffer->dtype)
        return error_set(error, ERROR_BAD_ARGUMENT, "data has dtype %s but buffer '%s' has %s",
                         dtype_name(array->dtype), buffer->name, dtype_name(buffer->dtype));
    /* Flat data fits anywhere. Rows must be the buffer's rows, or a transposed matrix would pass. */
    bool fits = array->shape.rank <= buffer->shape.rank;
    for (int i = 1; i < array->shape.rank && fits; i++)
        fits = array->shape.dims[array->shape.rank - i] == buffer->shape.dims[buffer->shape.rank - i];
    char given[SHAPE_TEXT_BYTES], wanted[SHAPE_TEXT_BYTES];
    if (!fits && array->shape.rank > 1 && buffer->shape.rank > 1)
        return error_set(error, ERROR_BAD_ARGUMENT,
                         "data has shape %s, which is neither flat nor rows of buffer '%s', of shape %s",
                         shape_format(&array->shape, given), buffer->name,
                         shape_format(&buffer->shape, wanted));
    return 0;
}

int serve_buffer_write(struct request *request, const struct params *params, struct error *error)
{
    struct span span;
    struct array array = {0};
    const msgpack_object *data = params->values[KEY_DATA];
    if (read_span(&span, request, params, true, error))
        return -1;
    if (!data == !span.region || (span.region && !params->values[KEY_COUNT]))
        return error_set(error, ERROR_BAD_ARGUMENT, "give either data, or shm and count");
    if (data && read_data(&array, data, span.buffer, error))
        return -1;
    if (data && params->values[KEY_COUNT] && span.count != array.count)
        return error_set(error, ERROR_BAD_ARGUMENT, "count is %" PRIu64 " but data has %" PRIu64 " elements",
                         span.count, array.count);
    if (data)
        span.count = array.count;
    size_t size_bytes = array.count * dtype_size(array.dtype);
    bool in_place = array.bytes && size_bytes >= IN_PLACE_BYTES && request->conn->input;
    struct transfer *transfer = prepare(&span, request, true, in_place ? 0 : size_bytes, error);
    if (!transfer)
        return -1;
    if (in_place) {
        transfer->blob = request->conn->input;
        transfer->blob->references++;
        transfer->copy.host = (char *)array.bytes;
    } else if (data && array_store(&array, transfer->bytes, error)) {
        free(transfer);
        return error_prefix(error, "data");
    }
    start(transfer, &span, request);
    return 0;
}

int serve_buffer_read(struct request *request, const struct params *params, struct error *error)
{
    struct span span;
    if (read_span(&span, request, params, false, error))
        return -1;
    if (!params->values[KEY_COUNT])
        span.count = span.buffer->count - span.offset;
    uint64_t size_bytes = span.region ? 0 : span.count * dtype_size(span.buffer->dtype);
    bool in_place = size_bytes >= IN_PLACE_BYTES;
    struct transfer *transfer = prepare(&span, request, false, in_place ? 0 : size_bytes, error);
    if (!transfer)
        return -1;
    if (in_place) {
        transfer->chunk = chunk_make(size_bytes);
        if (!transfer->chunk) {
            free(transfer);
            return error_set(error, ERROR_NO_MEMORY, "the daemon has no memory for this reply");
        }
        transfer->chunk->size_bytes = size_bytes;
        transfer->copy.host = transfer->chunk->bytes;
    }
    start(transfer, &span, request);
    return 0;
}
