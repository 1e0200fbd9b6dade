/* Reads replies straight into values, within the limits that frame_scan sets. Any thread.
 *
 * A function takes the place to read at, and gives the place after what it read, or NULL. */
#include "client/lib/codec.h"
#include "proto/wire.h"

#define SHORT_BYTES 16 /* text that is shorter is copied as one piece of this size */

struct decoder {
    const uint8_t *end;
    struct pool *pool;
    size_t room_values;
};

CODEC_INLINE const uint8_t *read_number(const uint8_t *at, const uint8_t *end, int bytes, uint64_t *number)
{
    *number = 0;
    if (end - at < bytes)
        return NULL;
#pragma GCC unroll 8
    for (int i = 0; i < bytes; i++)
        *number = *number << 8 | at[i];
    return at + bytes;
}

CODEC_INLINE const uint8_t *read_count(const uint8_t *at, const uint8_t *end, int bytes, gpucomm_type type,
                                       gpucomm_value *value)
{
    uint64_t count;
    at = read_number(at, end, bytes, &count);
    value->type = type;
    value->count = count;
    return at;
}

CODEC_INLINE const uint8_t *read_integer(const uint8_t *at, const uint8_t *end, int bytes, bool is_signed,
                                         gpucomm_value *value)
{
    uint64_t bits, sign = is_signed ? UINT64_C(1) << (8 * bytes - 1) : 0;
    at = read_number(at, end, bytes, &bits);
    value->type = !is_signed && bits > INT64_MAX ? GPUCOMM_UINT : GPUCOMM_INT;
    value->as.natural = (bits ^ sign) - sign;
    return at;
}

static const uint8_t *read_float32(const uint8_t *at, const uint8_t *end, gpucomm_value *value)
{
    uint64_t bits;
    at = read_number(at, end, 4, &bits);
    union {
        uint32_t bits;
        float real;
    } number = {(uint32_t)bits};
    value->type = GPUCOMM_FLOAT;
    value->as.real = number.real;
    return at;
}

/* The protocol has no extension types, so one reads as nil. */
static const uint8_t *skip_extension(int lead, const uint8_t *at, const uint8_t *end)
{
    uint64_t size;
    if (lead >= LEAD_FIXEXTENSION && lead < LEAD_TEXT8)
        size = 1u << (lead - LEAD_FIXEXTENSION);
    else if (lead >= LEAD_EXTENSION8 && lead < LEAD_FLOAT32)
        at = read_number(at, end, 1 << (lead - LEAD_EXTENSION8), &size);
    else
        return NULL;
    return at && size < (size_t)(end - at) ? at + 1 + size : NULL;
}

/* `at` is after the lead byte, and `value` is nil. */
static const uint8_t *read_long_head(int lead, const uint8_t *at, const uint8_t *end, gpucomm_value *value)
{
    switch (lead) {
    case LEAD_FALSE:
    case LEAD_TRUE:
        value->type = GPUCOMM_BOOL;
        value->as.integer = lead == LEAD_TRUE;
        return at;
    case LEAD_FLOAT32:
        return read_float32(at, end, value);
    case LEAD_FLOAT64:
        value->type = GPUCOMM_FLOAT;
        return read_number(at, end, 8, &value->as.natural);
    case LEAD_UINT8:
        return read_integer(at, end, 1, false, value);
    case LEAD_UINT8 + 1:
        return read_integer(at, end, 2, false, value);
    case LEAD_UINT8 + 2:
        return read_integer(at, end, 4, false, value);
    case LEAD_UINT8 + 3:
        return read_integer(at, end, 8, false, value);
    case LEAD_INT8:
    case LEAD_INT8 + 1:
    case LEAD_INT8 + 2:
    case LEAD_INT8 + 3:
        return read_integer(at, end, 1 << (lead - LEAD_INT8), true, value);
    case LEAD_BYTES8:
        return read_count(at, end, 1, GPUCOMM_BYTES, value);
    case LEAD_BYTES8 + 1:
        return read_count(at, end, 2, GPUCOMM_BYTES, value);
    case LEAD_BYTES8 + 2:
        return read_count(at, end, 4, GPUCOMM_BYTES, value);
    case LEAD_TEXT8:
    case LEAD_TEXT8 + 1:
    case LEAD_TEXT8 + 2:
        return read_count(at, end, 1 << (lead - LEAD_TEXT8), GPUCOMM_TEXT, value);
    case LEAD_LIST16:
    case LEAD_LIST16 + 1:
        return read_count(at, end, 2 << (lead - LEAD_LIST16), GPUCOMM_LIST, value);
    case LEAD_MAP16:
    case LEAD_MAP16 + 1:
        return read_count(at, end, 2 << (lead - LEAD_MAP16), GPUCOMM_MAP, value);
    default:
        return skip_extension(lead, at, end);
    }
}

/* Reads a value but for its items, text or data, which it only counts. */
CODEC_INLINE const uint8_t *read_head(const uint8_t *at, const uint8_t *end, gpucomm_value *value)
{
    if (at == end)
        return NULL;
    int lead = *at++;
    if (lead < LEAD_FIXMAP)
        *value = (gpucomm_value){.type = GPUCOMM_INT, .as.integer = lead};
    else if (lead < LEAD_FIXLIST)
        *value = (gpucomm_value){.type = GPUCOMM_MAP, .count = (size_t)(lead - LEAD_FIXMAP)};
    else if (lead < LEAD_FIXTEXT)
        *value = (gpucomm_value){.type = GPUCOMM_LIST, .count = (size_t)(lead - LEAD_FIXLIST)};
    else if (lead < LEAD_NIL)
        *value = (gpucomm_value){.type = GPUCOMM_TEXT, .count = (size_t)(lead - LEAD_FIXTEXT)};
    else if (lead >= LEAD_NEGATIVE)
        *value = (gpucomm_value){.type = GPUCOMM_INT, .as.integer = lead - 256};
    else {
        *value = (gpucomm_value){.type = GPUCOMM_NIL};
        return lead == LEAD_NIL ? at : read_long_head(lead, at, end, value);
    }
    return at;
}

CODEC_INLINE const uint8_t *read_data(const struct decoder *decoder, const uint8_t *at, size_t size,
                                      const char **data)
{
    size_t left = (size_t)(decoder->end - at);
    char *copy;
    if (size < SHORT_BYTES && left >= SHORT_BYTES) {
        if (!(copy = pool_take(decoder->pool, SHORT_BYTES)))
            return NULL;
        memcpy(copy, at, SHORT_BYTES);
    } else {
        if (size > left || !(copy = pool_take(decoder->pool, size + 1)))
            return NULL;
        memcpy(copy, at, size);
    }
    copy[size] = '\0';
    *data = copy;
    return at + size;
}

static const uint8_t *read_items(struct decoder *decoder, const uint8_t *at, gpucomm_value *container,
                                 int depth);

/* `depth` counts the containers around the value. */
CODEC_INLINE const uint8_t *read_value(struct decoder *decoder, const uint8_t *at, gpucomm_value *value,
                                       int depth)
{
    at = read_head(at, decoder->end, value);
    if (!at || value->type < GPUCOMM_TEXT)
        return at;
    if (value->type <= GPUCOMM_BYTES)
        return read_data(decoder, at, value->count, &value->as.text);
    return read_items(decoder, at, value, depth);
}

/* A key that is no text reads as an empty one. */
static const uint8_t *read_any_key(struct decoder *decoder, const uint8_t *at, const char **key, int depth)
{
    gpucomm_value value;
    at = read_value(decoder, at, &value, depth);
    *key = at && value.type == GPUCOMM_TEXT ? value.as.text : "";
    return at;
}

static const uint8_t *read_items(struct decoder *decoder, const uint8_t *at, gpucomm_value *container,
                                 int depth)
{
    bool map = container->type == GPUCOMM_MAP;
    size_t count = container->count, values = count << map;
    if (depth >= WIRE_MAX_DEPTH || values > decoder->room_values || values > (size_t)(decoder->end - at))
        return NULL;
    decoder->room_values -= values;
    gpucomm_value *item = pool_take(decoder->pool, count * sizeof *item + 1);
    if (!item)
        return NULL;
    container->as.items = item;
    for (; count; count--, item++) {
        const char *key = NULL;
        if (map && at != decoder->end && *at >= LEAD_FIXTEXT && *at < LEAD_FIXTEXT + SHORT_BYTES) {
            at = read_data(decoder, at + 1, (size_t)(*at - LEAD_FIXTEXT), &key);
        } else if (map) {
            const char *other;
            at = read_any_key(decoder, at, &other, depth + 1);
            key = other;
        }
        if (!at || !(at = read_value(decoder, at, item, depth + 1)))
            return NULL;
        item->key = key;
    }
    return at;
}

CODEC_HOT bool codec_decode(const char *message, size_t size, struct codec_reply *reply)
{
    const uint8_t *at = (const uint8_t *)message;
    const uint8_t *end = at + (size < WIRE_MAX_MESSAGE_BYTES ? size : WIRE_MAX_MESSAGE_BYTES);
    gpucomm_value part;
    if (size > 2 && at[0] == (LEAD_FIXLIST | 4) && at[1] == WIRE_REPLY)
        at += 2;
    else if (!(at = read_head(at, end, &part)) || part.type != GPUCOMM_LIST || part.count != 4 ||
             !(at = read_head(at, end, &part)) || part.type != GPUCOMM_INT || part.as.integer != WIRE_REPLY)
        return false;
    if (!(at = read_head(at, end, &part)) || part.type != GPUCOMM_INT || part.as.natural > UINT32_MAX)
        return false;
    *reply = (struct codec_reply){
        .msgid = (uint32_t)part.as.natural, .message = message, .end = (const char *)end};
    if (at != end && *at == LEAD_NIL) {
        reply->result = (const char *)at + 1;
        return true;
    }
    if (!(at = read_head(at, end, &part)) || part.type != GPUCOMM_TEXT || part.count > (size_t)(end - at))
        return false;
    reply->error = (const char *)at;
    reply->error_length = part.count;
    reply->result = reply->error + part.count;
    return true;
}

const gpucomm_value *codec_result(struct codec_reply *reply, struct pool *pool)
{
    /* The message and its four parts are counted already. */
    struct decoder decoder = {(const uint8_t *)reply->end, pool, WIRE_MAX_VALUES - 5};
    pool_clear(pool);
    gpucomm_value *result = pool_take(pool, sizeof *result);
    const uint8_t *end = result ? read_value(&decoder, (const uint8_t *)reply->result, result, 1) : NULL;
    if (!end)
        return NULL;
    reply->end = (const char *)end;
    return result;
}
