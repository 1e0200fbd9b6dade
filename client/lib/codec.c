/* Encodes requests and decodes replies with msgpack-c. Any thread. */
#include "client/lib/codec.h"

#include "client/lib/failure.h"
#include "client/lib/value.h"
#include "proto/frame.h"

#define HOT static inline __attribute__((always_inline))
#define FIXSTR 0xa0
#define FIXSTR_BYTES 32 /* at most, with the lead byte */
#define GROWTH_BYTES 4096u

/* The first failure sticks, so that the packing calls need no checks of their own. */
struct encoder {
    char *at, *limit; /* the room after the message so far, which never reaches past the largest message */
    struct bytes *output;
    size_t size_before, room_values;
    int code;
};

static void refuse(struct encoder *encoder, enum frame_result why)
{
    if (!encoder->code)
        encoder->code = FAILURE(GPUCOMM_LIMIT, "%s", frame_problem(why));
}

static void settle(struct encoder *encoder)
{
    if (encoder->at)
        encoder->output->end = (size_t)(encoder->at - encoder->output->data);
}

static bool make_room(struct encoder *encoder, size_t size)
{
    struct bytes *output = encoder->output;
    settle(encoder);
    size_t allowed = WIRE_MAX_MESSAGE_BYTES - (bytes_size(output) - encoder->size_before);
    if (size > allowed)
        refuse(encoder, FRAME_TOO_LARGE);
    if (encoder->code)
        return false;
    if (!bytes_reserve(output, size + GROWTH_BYTES))
        encoder->code = FAILURE_NO_MEMORY();
    size_t room = output->capacity - output->end;
    if (output->data) {
        encoder->at = output->data + output->end;
        encoder->limit = encoder->at + (room < allowed ? room : allowed);
    }
    return !encoder->code;
}

static inline int append(void *context, const char *data, size_t size)
{
    struct encoder *encoder = context;
    if (size && (size <= (size_t)(encoder->limit - encoder->at) || make_room(encoder, size))) {
        memcpy(encoder->at, data, size);
        encoder->at += size;
    }
    return 0;
}

/* A packer made on the spot lets the compiler inline its callback. */
#define PACKER(encoder) (&(msgpack_packer){(encoder), append})

static void pack_text(struct encoder *encoder, const char *text, size_t length)
{
    msgpack_pack_str(PACKER(encoder), length);
    append(encoder, text, length);
}

/* A small request is mostly short keys, which are quicker to copy than to measure first. */
HOT void pack_word(struct encoder *encoder, const char *word)
{
    char *at = encoder->at;
    size_t length = 0;
    if (encoder->limit - at >= FIXSTR_BYTES) {
        for (; length < FIXSTR_BYTES - 1 && word[length]; length++)
            at[1 + length] = word[length];
        if (!word[length]) {
            at[0] = (char)(FIXSTR | length);
            encoder->at = at + 1 + length;
            return;
        }
    }
    pack_text(encoder, word, strlen(word));
}

/* `depth` counts the containers around this one. */
HOT void pack_container(struct encoder *encoder, bool map, size_t count, int depth)
{
    size_t each = map ? 2 : 1;
    if (depth >= WIRE_MAX_DEPTH)
        refuse(encoder, FRAME_TOO_DEEP);
    else if (count > encoder->room_values / each)
        refuse(encoder, FRAME_TOO_MANY);
    encoder->room_values -= count * each;
    if (map)
        msgpack_pack_map(PACKER(encoder), count);
    else
        msgpack_pack_array(PACKER(encoder), count);
}

static void pack_array(struct encoder *encoder, const gpucomm_value *value, int depth)
{
    const gpucomm_array *array = value->as.array;
    uint64_t bytes;
    if (!array || !value_array_bytes(array, &bytes)) {
        encoder->code = FAILURE(GPUCOMM_BAD_ARGUMENT, "array %s has a bad dtype, rank or size",
                                value->key ? value->key : "in a list");
        return;
    }
    bool with_data = array->data || !bytes;
    pack_container(encoder, true, with_data ? 3 : 2, depth);
    pack_word(encoder, "dtype");
    pack_word(encoder, gpucomm_dtype_name(array->dtype));
    pack_word(encoder, "shape");
    pack_container(encoder, false, (size_t)array->rank, depth + 1);
    for (int i = 0; i < array->rank; i++)
        msgpack_pack_uint64(PACKER(encoder), array->shape[i]);
    if (with_data) {
        pack_word(encoder, "data");
        msgpack_pack_bin(PACKER(encoder), bytes);
        append(encoder, array->data, bytes);
    }
}

static void pack_items(struct encoder *encoder, bool keyed, const gpucomm_value *items, size_t count,
                       int depth);

static void pack_value(struct encoder *encoder, const gpucomm_value *value, int depth)
{
    switch (value->type) {
    case GPUCOMM_NIL:
        msgpack_pack_nil(PACKER(encoder));
        break;
    case GPUCOMM_BOOL:
        (value->as.integer ? msgpack_pack_true : msgpack_pack_false)(PACKER(encoder));
        break;
    case GPUCOMM_INT:
        msgpack_pack_int64(PACKER(encoder), value->as.integer);
        break;
    case GPUCOMM_UINT:
        msgpack_pack_uint64(PACKER(encoder), value->as.natural);
        break;
    case GPUCOMM_FLOAT:
        msgpack_pack_double(PACKER(encoder), value->as.real);
        break;
    case GPUCOMM_TEXT:
        pack_text(encoder, value->as.text, value->count);
        break;
    case GPUCOMM_BYTES:
        msgpack_pack_bin(PACKER(encoder), value->count);
        append(encoder, value->as.bytes, value->count);
        break;
    case GPUCOMM_LIST:
    case GPUCOMM_MAP:
        pack_container(encoder, value->type == GPUCOMM_MAP, value->count, depth);
        pack_items(encoder, value->type == GPUCOMM_MAP, value->as.items, value->count, depth + 1);
        break;
    case GPUCOMM_ARRAY:
        pack_array(encoder, value, depth);
        break;
    default:
        encoder->code = FAILURE(GPUCOMM_BAD_ARGUMENT, "a value has the unknown type %d", (int)value->type);
    }
}

static void pack_items(struct encoder *encoder, bool keyed, const gpucomm_value *items, size_t count,
                       int depth)
{
    for (size_t i = 0; i < count && !encoder->code; i++) {
        if (keyed && !items[i].key) {
            encoder->code = FAILURE(GPUCOMM_BAD_ARGUMENT, "value %zu of a map has no key", i);
            return;
        }
        if (keyed)
            pack_word(encoder, items[i].key);
        pack_value(encoder, &items[i], depth);
    }
}

static bool has_epoch(const gpucomm_value *items, size_t count)
{
    return count &&
           gpucomm_get(&(gpucomm_value){.type = GPUCOMM_MAP, .count = count, .as.items = items}, "epoch");
}

int codec_encode(struct bytes *output, const struct codec_request *request)
{
    struct encoder encoder = {
        .output = output, .size_before = bytes_size(output), .room_values = WIRE_MAX_VALUES - 1};
    if (!make_room(&encoder, 0))
        return encoder.code;
    bool add_epoch = request->epoch && !has_epoch(request->params, request->count) &&
                     !has_epoch(request->more, request->more_count);
    pack_container(&encoder, false, request->notification ? 3 : 4, 0);
    msgpack_pack_uint32(PACKER(&encoder), request->notification ? WIRE_NOTIFICATION : WIRE_REQUEST);
    if (!request->notification)
        msgpack_pack_uint32(PACKER(&encoder), request->msgid);
    pack_word(&encoder, request->method);
    pack_container(&encoder, false, 1, 1);
    pack_container(&encoder, true, request->count + request->more_count + add_epoch, 2);
    pack_items(&encoder, true, request->params, request->count, 3);
    pack_items(&encoder, true, request->more, request->more_count, 3);
    if (add_epoch) {
        pack_word(&encoder, "epoch");
        msgpack_pack_uint64(PACKER(&encoder), *request->epoch);
    }
    settle(&encoder);
    if (encoder.code)
        output->end = output->start + encoder.size_before;
    return encoder.code;
}

int codec_decode(const char *message, size_t size, msgpack_zone *zone, struct codec_reply *reply)
{
    msgpack_object whole;
    msgpack_zone_clear(zone);
    msgpack_unpack_return result = msgpack_unpack(message, size, NULL, zone, &whole);
    if (result == MSGPACK_UNPACK_NOMEM_ERROR)
        return FAILURE_NO_MEMORY();
    if (result != MSGPACK_UNPACK_SUCCESS || whole.type != MSGPACK_OBJECT_ARRAY || whole.via.array.size != 4)
        return FAILURE(GPUCOMM_PROTOCOL, "the other side sent something that is no MessagePack-RPC reply");
    const msgpack_object *part = whole.via.array.ptr;
    bool failed = part[2].type == MSGPACK_OBJECT_STR;
    if (part[0].type != MSGPACK_OBJECT_POSITIVE_INTEGER || part[0].via.u64 != WIRE_REPLY ||
        part[1].type != MSGPACK_OBJECT_POSITIVE_INTEGER || part[1].via.u64 > UINT32_MAX ||
        (!failed && part[2].type != MSGPACK_OBJECT_NIL))
        return FAILURE(GPUCOMM_PROTOCOL, "the other side sent a reply with a bad kind, msgid or error");
    *reply = (struct codec_reply){.msgid = (uint32_t)part[1].via.u64, .result = part[3]};
    if (failed) {
        reply->error = part[2].via.str.size ? part[2].via.str.ptr : "";
        reply->error_length = part[2].via.str.size;
    }
    return GPUCOMM_OK;
}

HOT const char *zone_copy(msgpack_zone *zone, const char *data, size_t size)
{
    char *copy = msgpack_zone_malloc(zone, size + 1);
    if (copy && size)
        memcpy(copy, data, size);
    if (copy)
        copy[size] = '\0';
    return copy;
}

HOT bool convert(const msgpack_object *object, msgpack_zone *zone, gpucomm_value *value);

static bool convert_items(const msgpack_object *object, msgpack_zone *zone, gpucomm_value *value)
{
    bool map = object->type == MSGPACK_OBJECT_MAP;
    size_t count = map ? object->via.map.size : object->via.array.size;
    gpucomm_value *items = msgpack_zone_malloc(zone, count * sizeof *items);
    if (!items)
        return false;
    *value = (gpucomm_value){.type = map ? GPUCOMM_MAP : GPUCOMM_LIST, .count = count, .as.items = items};
    for (size_t i = 0; i < count; i++) {
        if (!convert(map ? &object->via.map.ptr[i].val : &object->via.array.ptr[i], zone, &items[i]))
            return false;
        if (!map)
            continue;
        const msgpack_object *key = &object->via.map.ptr[i].key;
        items[i].key =
            key->type == MSGPACK_OBJECT_STR ? zone_copy(zone, key->via.str.ptr, key->via.str.size) : "";
        if (!items[i].key)
            return false;
    }
    return true;
}

HOT bool convert(const msgpack_object *object, msgpack_zone *zone, gpucomm_value *value)
{
    switch (object->type) {
    case MSGPACK_OBJECT_BOOLEAN:
        *value = (gpucomm_value){.type = GPUCOMM_BOOL, .as.integer = object->via.boolean};
        return true;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        *value = (gpucomm_value){.type = object->via.u64 > INT64_MAX ? GPUCOMM_UINT : GPUCOMM_INT,
                                 .as.natural = object->via.u64};
        return true;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        *value = (gpucomm_value){.type = GPUCOMM_INT, .as.integer = object->via.i64};
        return true;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        *value = (gpucomm_value){.type = GPUCOMM_FLOAT, .as.real = object->via.f64};
        return true;
    case MSGPACK_OBJECT_STR:
        *value = (gpucomm_value){.type = GPUCOMM_TEXT, .count = object->via.str.size};
        value->as.text = zone_copy(zone, object->via.str.ptr, value->count);
        return value->as.text;
    case MSGPACK_OBJECT_BIN:
        *value = (gpucomm_value){.type = GPUCOMM_BYTES, .count = object->via.bin.size};
        value->as.bytes = zone_copy(zone, object->via.bin.ptr, value->count);
        return value->as.bytes;
    case MSGPACK_OBJECT_ARRAY:
    case MSGPACK_OBJECT_MAP:
        return convert_items(object, zone, value);
    default:
        *value = (gpucomm_value){.type = GPUCOMM_NIL};
        return true;
    }
}

int codec_result(const msgpack_object *object, msgpack_zone *zone, const gpucomm_value **result)
{
    msgpack_zone_clear(zone);
    gpucomm_value *value = msgpack_zone_malloc(zone, sizeof *value);
    if (!value || !convert(object, zone, value))
        return FAILURE_NO_MEMORY();
    *result = value;
    return GPUCOMM_OK;
}
