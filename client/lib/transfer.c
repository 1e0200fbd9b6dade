/* Reads and writes of any size, by the socket or through a region. The connection's thread. */
#include <sys/param.h>

#include "client/lib/draft.h"
#include "client/lib/region.h"
#include "client/lib/span.h"
#include "client/lib/value.h"

/* Up to this, the socket is quicker than pinning a region would be. */
#define INLINE_BYTES ((size_t)1 << 20)
/* The staging region holds two parts: the card copies one while we copy the other. */
#define PART_BYTES ((size_t)4 << 20)
#define STAGING_BYTES (2 * PART_BYTES)

struct transfer {
    gpucomm *client;
    const gpucomm_span *span;
    size_t bytes, part_bytes;
    const char *source; /* one of these three, or none if there are no bytes */
    char *target;
    gpucomm_chunk_function *function;
    void *context;
    bool write;
    int64_t round;
};

/* The part that starts `at` bytes into the transfer. */
static size_t part_size(const struct transfer *transfer, size_t at)
{
    return MIN(transfer->part_bytes, transfer->bytes - at);
}

static gpucomm_span part_span(const struct transfer *transfer, size_t at)
{
    gpucomm_span part = *transfer->span;
    part.offset += at / gpucomm_dtype_size(part.dtype);
    part.count = part_size(transfer, at) / gpucomm_dtype_size(part.dtype);
    return part;
}

/* The daemon saves no buffer that waits for more parts of a write. */
static bool has_more(const struct transfer *transfer, size_t at)
{
    return transfer->write && !draft_is_name(transfer->span->name) &&
           at + transfer->part_bytes < transfer->bytes;
}

/* Moves a part between `memory` and the caller. */
static int exchange(const struct transfer *transfer, size_t at, char *memory)
{
    size_t size = part_size(transfer, at);
    if (transfer->source)
        memcpy(memory, transfer->source + at, size);
    if (transfer->target)
        memcpy(transfer->target + at, memory, size);
    for (size_t done = 0; transfer->function && done < size; done += PART_BYTES) {
        if (transfer->function(transfer->context, memory + done, MIN(PART_BYTES, size - done)))
            return FAILURE(GPUCOMM_INTERRUPTED, "the transfer was stopped by its chunk function");
    }
    return GPUCOMM_OK;
}

static int write_inline(struct transfer *transfer, size_t at)
{
    gpucomm_span part = part_span(transfer, at);
    gpucomm_array array = {part.dtype, 1, {part.count}, transfer->source ? transfer->source + at : NULL};
    char *chunk = NULL;
    int code = GPUCOMM_OK;
    if (transfer->function && part.count) {
        array.data = chunk = malloc(part_size(transfer, at));
        code = chunk ? exchange(transfer, at, chunk) : FAILURE_NO_MEMORY();
    }
    if (!code)
        code =
            gpucomm_call(transfer->client, "buffer.write",
                         GPUCOMM_ITEMS(gpucomm_text("name", part.name), gpucomm_uint("offset", part.offset),
                                       gpucomm_bool("live", part.flags), gpucomm_inline("data", &array),
                                       gpucomm_bool("more", has_more(transfer, at))),
                         NULL);
    free(chunk);
    return code;
}

static int read_inline(struct transfer *transfer, size_t at)
{
    gpucomm_span part = part_span(transfer, at);
    const gpucomm_value *result;
    gpucomm_array array;
    int code = request_call(transfer->client,
                            REQUEST("buffer.read", gpucomm_text("name", part.name),
                                    gpucomm_uint("offset", part.offset), gpucomm_uint("count", part.count),
                                    gpucomm_bool("live", part.flags)),
                            &transfer->client->inner, &result, NULL);
    if (code)
        return code;
    if (!gpucomm_to_array(result, &array) || !array.data || gpucomm_array_count(&array) != part.count)
        return FAILURE(GPUCOMM_PROTOCOL, "the reply to buffer.read is not the array that was asked for");
    transfer->round = gpucomm_to_int(gpucomm_get(result, "round"), -1);
    code = span_check_dtype(&part, array.dtype);
    /* The result is the library's own copy, so the chunk function may write to it. */
    return code ? code : exchange(transfer, at, (char *)array.data);
}

static int by_socket(struct transfer *transfer)
{
    size_t at = 0;
    int code;
    do {
        code = transfer->write ? write_inline(transfer, at) : read_inline(transfer, at);
        at += transfer->part_bytes;
    } while (!code && at < transfer->bytes);
    return code;
}

/* Waits for the part that `id` stands for, if there is one, and clears it. */
static int finish_part(struct transfer *transfer, gpucomm_region *region, uint64_t *id)
{
    uint64_t sent = *id;
    *id = 0;
    return sent ? region_finish(region, sent, &transfer->round) : GPUCOMM_OK;
}

/* Part i lies in half i % 2 of the region. It is sent at turn i and finished at turn i + 1. */
static int by_region(struct transfer *transfer, gpucomm_region *region)
{
    size_t step = transfer->part_bytes, parts = (transfer->bytes + step - 1) / step;
    uint64_t ids[2] = {0, 0};
    int code = GPUCOMM_OK;
    for (size_t turn = 0; !code && turn <= parts; turn++) {
        size_t half = turn % 2, other = 1 - half;
        if (turn < parts) {
            gpucomm_span part = part_span(transfer, turn * step);
            if (transfer->write)
                code = exchange(transfer, turn * step, region->data + half * step);
            /* The last part declares the write whole, so it must not follow one that was refused. */
            if (!code && turn + 1 == parts && has_more(transfer, 0))
                code = finish_part(transfer, region, &ids[other]);
            if (!code)
                code = region_send(region, half * step, &part, transfer->write,
                                   has_more(transfer, turn * step), &ids[half]);
            if (!code)
                session_write(transfer->client);
        }
        if (!code)
            code = finish_part(transfer, region, &ids[other]);
        if (!code && turn > 0 && !transfer->write)
            code = exchange(transfer, (turn - 1) * step, region->data + other * step);
    }
    gpucomm_forget(transfer->client, ids[0]);
    gpucomm_forget(transfer->client, ids[1]);
    return code;
}

static bool lacks_room(int code)
{
    return code == GPUCOMM_LIMIT || code == GPUCOMM_NO_MEMORY;
}

static int move_parts(struct transfer *transfer)
{
    gpucomm *client = transfer->client;
    gpucomm_region *whole = NULL;
    gpucomm_region **region = transfer->part_bytes > STAGING_BYTES ? &whole : &client->staging;
    int code = GPUCOMM_OK;
    if (*region && !region_alive(*region)) {
        gpucomm_region_close(*region);
        *region = NULL;
    }
    if (!*region)
        code = gpucomm_region_open(client, region == &whole ? transfer->bytes : STAGING_BYTES, region);
    if (lacks_room(code) && transfer->part_bytes <= WIRE_MAX_DATA_BYTES)
        return by_socket(transfer);
    if (!code)
        code = by_region(transfer, *region);
    /* After a failure, a request that was given up on may yet use the region. */
    if (code || whole) {
        gpucomm_region_close(*region);
        *region = NULL;
    }
    return code;
}

static int read_into_draft(gpucomm *client, const gpucomm_span *span, const struct draft *draft)
{
    const gpucomm_value *result;
    gpucomm_array form;
    int code = request_call(client,
                            REQUEST("buffer.read", gpucomm_text("name", span->name),
                                    gpucomm_uint("offset", span->offset), gpucomm_uint("count", span->count),
                                    gpucomm_text("into", draft->name)),
                            &client->inner, &result, NULL);
    if (!code && !value_array_form(result, &form))
        return FAILURE(GPUCOMM_PROTOCOL, "the reply to buffer.read has no dtype and shape");
    return code ? code : span_check_dtype(span, form.dtype);
}

/* The parts go to or from a draft, and the buffer sees one request. Without room for one they go in place. */
static int through_draft(struct transfer *transfer)
{
    gpucomm *client = transfer->client;
    const gpucomm_span *span = transfer->span;
    struct draft draft = draft_next(client);
    struct transfer staged = *transfer;
    staged.span = &(gpucomm_span){draft.name, span->dtype, 0, 0, span->count};
    int code = transfer->write ? draft_create(client, draft.name,
                                              &(gpucomm_array){span->dtype, 1, {span->count}, NULL}, 0)
                               : read_into_draft(client, span, &draft);
    if (lacks_room(code))
        return move_parts(transfer);
    if (!code)
        code = move_parts(&staged);
    if (!code && transfer->write)
        code =
            gpucomm_call(client, "buffer.write",
                         GPUCOMM_ITEMS(gpucomm_text("name", span->name), gpucomm_uint("offset", span->offset),
                                       gpucomm_text("from", draft.name)),
                         NULL);
    if (code || !transfer->write)
        draft_drop(client, draft.name);
    return code;
}

static int perform(struct transfer *transfer)
{
    int code = span_check(transfer->span, &transfer->bytes);
    if (code)
        return code;
    if (transfer->bytes && !transfer->source && !transfer->target && !transfer->function)
        return FAILURE(GPUCOMM_BAD_ARGUMENT, "the transfer's data is NULL");
    transfer->part_bytes = transfer->span->flags & GPUCOMM_LIVE ? transfer->bytes : PART_BYTES;
    if (transfer->bytes <= INLINE_BYTES)
        return by_socket(transfer);
    code = span_verify(transfer->client, transfer->span);
    if (code)
        return code;
    bool in_parts = transfer->bytes > transfer->part_bytes;
    return in_parts && !draft_is_name(transfer->span->name) ? through_draft(transfer) : move_parts(transfer);
}

static int perform_read(struct transfer *transfer, int64_t *round)
{
    transfer->round = -1;
    int code = perform(transfer);
    if (round)
        *round = transfer->round;
    return code;
}

int gpucomm_write(gpucomm *client, const gpucomm_span *span, const void *data)
{
    return perform(&(struct transfer){.client = client, .span = span, .source = data, .write = true});
}

int gpucomm_read(gpucomm *client, const gpucomm_span *span, void *data, int64_t *round)
{
    return perform_read(&(struct transfer){.client = client, .span = span, .target = data}, round);
}

int gpucomm_write_from(gpucomm *client, const gpucomm_span *span, gpucomm_chunk_function *function,
                       void *context)
{
    return perform(&(struct transfer){
        .client = client, .span = span, .function = function, .context = context, .write = true});
}

int gpucomm_read_into(gpucomm *client, const gpucomm_span *span, gpucomm_chunk_function *function,
                      void *context, int64_t *round)
{
    return perform_read(
        &(struct transfer){.client = client, .span = span, .function = function, .context = context}, round);
}
