/* Writes requests, each value in MessagePack's shortest form. Any thread.
 *
 * A function takes the place to write at, and gives the place after what it wrote, or NULL once it has
 * recorded a failure. A put_ function relies on room that its caller has made. */
#include <endian.h>

#include "client/lib/codec.h"
#include "client/lib/failure.h"
#include "client/lib/value.h"
#include "proto/frame.h"

#define FIXTEXT_BYTES 31
#define FIXCOUNT 15
/* Holds a short key and any value but for its items, text or data. An array's form is the longest. */
#define ITEM_BYTES 192
#define GROWTH_BYTES 4096u

#define PUT_LITERAL(at, literal) ((char *)memcpy(at, literal, sizeof(literal)) + sizeof(literal) - 1)

struct encoder {
    char *limit;
    struct bytes *output;
    size_t size_before, room_values;
};

static char *refuse(enum frame_result why)
{
    failure_record(GPUCOMM_LIMIT, "%s", frame_problem(why));
    return NULL;
}

static char *grow(struct encoder *encoder, const char *at, size_t size)
{
    struct bytes *output = encoder->output;
    if (at)
        output->end = (size_t)(at - output->data);
    if (size > WIRE_MAX_MESSAGE_BYTES ||
        bytes_size(output) - encoder->size_before + size > WIRE_MAX_MESSAGE_BYTES)
        return refuse(FRAME_TOO_LARGE);
    if (!bytes_reserve(output, size + GROWTH_BYTES)) {
        (void)FAILURE_NO_MEMORY();
        return NULL;
    }
    encoder->limit = output->data + output->capacity;
    return output->data + output->end;
}

CODEC_INLINE char *make_item_room(struct encoder *encoder, char *at)
{
    return encoder->limit - at >= ITEM_BYTES ? at : grow(encoder, at, 0);
}

CODEC_INLINE char *put_byte(char *at, uint64_t byte)
{
    *at = (char)byte;
    return at + 1;
}

/* A lead byte and the low `bytes` of a number. */
CODEC_INLINE char *put_number(char *at, int lead, uint64_t number, int bytes)
{
    uint64_t big_endian = htobe64(number << (64 - 8 * bytes));
    memcpy(put_byte(at, (uint64_t)lead), &big_endian, sizeof big_endian);
    return at + 1 + bytes;
}

/* `lead` is that of the 8-bit form. */
CODEC_INLINE char *put_shortest(char *at, int lead, uint64_t number)
{
    return number <= UINT8_MAX    ? put_number(at, lead, number, 1)
           : number <= UINT16_MAX ? put_number(at, lead + 1, number, 2)
           : number <= UINT32_MAX ? put_number(at, lead + 2, number, 4)
                                  : put_number(at, lead + 3, number, 8);
}

CODEC_INLINE char *put_natural(char *at, uint64_t natural)
{
    return natural < LEAD_FIXMAP ? put_byte(at, natural) : put_shortest(at, LEAD_UINT8, natural);
}

static char *put_negative(char *at, int64_t integer)
{
    uint64_t bits = (uint64_t)integer;
    return integer >= -32         ? put_byte(at, bits)
           : integer >= INT8_MIN  ? put_number(at, LEAD_INT8, bits, 1)
           : integer >= INT16_MIN ? put_number(at, LEAD_INT8 + 1, bits, 2)
           : integer >= INT32_MIN ? put_number(at, LEAD_INT8 + 2, bits, 4)
                                  : put_number(at, LEAD_INT8 + 3, bits, 8);
}

/* `depth` counts the containers around this one. */
CODEC_INLINE char *put_container(struct encoder *encoder, char *at, bool map, size_t count, int depth)
{
    if (depth >= WIRE_MAX_DEPTH)
        return refuse(FRAME_TOO_DEEP);
    if (count > encoder->room_values >> map)
        return refuse(FRAME_TOO_MANY);
    encoder->room_values -= count << map;
    if (count <= FIXCOUNT)
        return put_byte(at, (map ? LEAD_FIXMAP : LEAD_FIXLIST) | count);
    int lead = map ? LEAD_MAP16 : LEAD_LIST16;
    return count <= UINT16_MAX ? put_number(at, lead, count, 2) : put_number(at, lead + 1, count, 4);
}

CODEC_INLINE char *pack_data(struct encoder *encoder, char *at, const void *data, size_t size)
{
    if (size > (size_t)(encoder->limit - at))
        at = grow(encoder, at, size);
    return at && size ? (char *)memcpy(at, data, size) + size : at;
}

CODEC_INLINE char *pack_text(struct encoder *encoder, char *at, const char *text, size_t length)
{
    at = length <= FIXTEXT_BYTES ? put_byte(at, LEAD_FIXTEXT | length) : put_shortest(at, LEAD_TEXT8, length);
    return pack_data(encoder, at, text, length);
}

static char *pack_long_word(struct encoder *encoder, char *at, const char *word)
{
    at = pack_text(encoder, at, word, strlen(word));
    return at ? make_item_room(encoder, at) : NULL;
}

/* A small request is mostly short keys, which are quicker to copy than to measure first. There is room for a
 * value afterwards. */
CODEC_INLINE char *pack_word(struct encoder *encoder, char *at, const char *word)
{
#pragma GCC unroll 16
    for (size_t length = 0; length < 16; length++) {
        char letter = word[length];
        if (!letter)
            return put_byte(at, LEAD_FIXTEXT | length) + length;
        at[1 + length] = letter;
    }
    return pack_long_word(encoder, at, word);
}

static char *pack_array(struct encoder *encoder, char *at, const gpucomm_value *value, int depth)
{
    const gpucomm_array *array = value->as.array;
    uint64_t bytes;
    if (!array || !value_array_bytes(array, &bytes)) {
        failure_record(GPUCOMM_BAD_ARGUMENT, "array %s has a bad dtype, rank or size",
                       value->key ? value->key : "in a list");
        return NULL;
    }
    bool with_data = array->data || !bytes;
    at = put_container(encoder, at, true, with_data ? 3 : 2, depth);
    if (at)
        at = pack_word(encoder, PUT_LITERAL(at, "\245dtype"), gpucomm_dtype_name(array->dtype));
    if (at)
        at = put_container(encoder, PUT_LITERAL(at, "\245shape"), false, (size_t)array->rank, depth + 1);
    for (int i = 0; at && i < array->rank; i++)
        at = put_natural(at, array->shape[i]);
    if (!at || !with_data)
        return at;
    return pack_data(encoder, put_shortest(PUT_LITERAL(at, "\244data"), LEAD_BYTES8, bytes), array->data,
                     bytes);
}

static char *pack_items(struct encoder *encoder, char *at, bool keyed, const gpucomm_value *items,
                        size_t count, int depth);

CODEC_INLINE char *pack_value(struct encoder *encoder, char *at, const gpucomm_value *value, int depth)
{
    bool map = value->type == GPUCOMM_MAP;
    switch (value->type) {
    case GPUCOMM_NIL:
        return put_byte(at, LEAD_NIL);
    case GPUCOMM_BOOL:
        return put_byte(at, value->as.integer ? LEAD_TRUE : LEAD_FALSE);
    case GPUCOMM_INT:
        return value->as.integer < 0 ? put_negative(at, value->as.integer)
                                     : put_natural(at, value->as.natural);
    case GPUCOMM_UINT:
        return put_natural(at, value->as.natural);
    case GPUCOMM_FLOAT:
        return put_number(at, LEAD_FLOAT64, value->as.natural, 8);
    case GPUCOMM_TEXT:
        return pack_text(encoder, at, value->as.text, value->count);
    case GPUCOMM_BYTES:
        return pack_data(encoder, put_shortest(at, LEAD_BYTES8, value->count), value->as.bytes, value->count);
    case GPUCOMM_LIST:
    case GPUCOMM_MAP:
        at = put_container(encoder, at, map, value->count, depth);
        return at ? pack_items(encoder, at, map, value->as.items, value->count, depth + 1) : NULL;
    case GPUCOMM_ARRAY:
        return pack_array(encoder, at, value, depth);
    default:
        failure_record(GPUCOMM_BAD_ARGUMENT, "a value has the unknown type %d", (int)value->type);
        return NULL;
    }
}

static char *pack_items(struct encoder *encoder, char *at, bool keyed, const gpucomm_value *items,
                        size_t count, int depth)
{
    for (size_t i = 0; i < count; i++) {
        if (keyed && !items[i].key) {
            failure_record(GPUCOMM_BAD_ARGUMENT, "value %zu of a map has no key", i);
            return NULL;
        }
        at = make_item_room(encoder, at);
        if (at && keyed)
            at = pack_word(encoder, at, items[i].key);
        if (at)
            at = pack_value(encoder, at, &items[i], depth);
        if (!at)
            break;
    }
    return at;
}

CODEC_INLINE bool has_epoch(const gpucomm_value *items, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (items[i].key && value_same_key(items[i].key, "epoch"))
            return items[i].type != GPUCOMM_NIL;
    }
    return false;
}

CODEC_INLINE char *pack_request(struct encoder *encoder, char *at, const struct codec_request *request)
{
    bool add_epoch = request->epoch && !has_epoch(request->params, request->count) &&
                     !has_epoch(request->more, request->more_count);
    size_t parts = request->notification ? 3 : 4;
    encoder->room_values = WIRE_MAX_VALUES - 2 - parts; /* the message and the map count too */
    at = put_byte(put_byte(at, LEAD_FIXLIST | parts),
                  request->notification ? WIRE_NOTIFICATION : WIRE_REQUEST);
    if (!request->notification)
        at = put_natural(at, request->msgid);
    at = pack_word(encoder, at, request->method);
    if (at)
        at = put_container(encoder, put_byte(at, LEAD_FIXLIST | 1), true,
                           request->count + request->more_count + add_epoch, 2);
    if (at)
        at = pack_items(encoder, at, true, request->params, request->count, 3);
    if (at && request->more_count)
        at = pack_items(encoder, at, true, request->more, request->more_count, 3);
    if (!at || !add_epoch)
        return at;
    at = make_item_room(encoder, at);
    return at ? put_natural(PUT_LITERAL(at, "\245epoch"), *request->epoch) : NULL;
}

int codec_encode(struct bytes *output, const struct codec_request *request)
{
    struct encoder encoder = {.output = output, .size_before = bytes_size(output)};
    char *at;
    if (output->capacity - output->end >= ITEM_BYTES) {
        at = output->data + output->end;
        encoder.limit = output->data + output->capacity;
    } else {
        at = grow(&encoder, NULL, 0);
    }
    if (at)
        at = pack_request(&encoder, at, request);
    size_t start = output->start + encoder.size_before;
    if (at && (size_t)(at - output->data) - start > WIRE_MAX_MESSAGE_BYTES)
        at = refuse(FRAME_TOO_LARGE);
    output->end = at ? (size_t)(at - output->data) : start;
    return at ? GPUCOMM_OK : failure_code();
}
