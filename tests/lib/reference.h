/* Holds libgpucomm's reply decoder to frame_scan and msgpack-c, for the unit test and the fuzzer. */
#ifndef TESTS_LIB_REFERENCE_H
#define TESTS_LIB_REFERENCE_H

#undef NDEBUG
#include <assert.h>
#include <math.h>
#include <msgpack.h>

#include "client/lib/codec.h"
#include "proto/frame.h"

static inline bool reference_same_data(const char *copy, const char *data, size_t size)
{
    return (!size || !memcmp(copy, data, size)) && !copy[size] && (uintptr_t)copy % 8 == 0;
}

static inline bool reference_same(const msgpack_object *object, const gpucomm_value *value);

static inline bool reference_same_entry(const msgpack_object_kv *entry, const gpucomm_value *value)
{
    const msgpack_object_str *key = &entry->key.via.str;
    return (entry->key.type == MSGPACK_OBJECT_STR ? reference_same_data(value->key, key->ptr, key->size)
                                                  : !*value->key) &&
           reference_same(&entry->val, value);
}

static inline bool reference_same(const msgpack_object *object, const gpucomm_value *value)
{
    const msgpack_object_union *via = &object->via;
    bool same;
    switch (object->type) {
    case MSGPACK_OBJECT_BOOLEAN:
        return value->type == GPUCOMM_BOOL && value->as.integer == via->boolean;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        return value->type == (via->u64 > INT64_MAX ? GPUCOMM_UINT : GPUCOMM_INT) &&
               value->as.natural == via->u64;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return value->type == GPUCOMM_INT && value->as.integer == via->i64;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return value->type == GPUCOMM_FLOAT &&
               (isnan(via->f64) ? isnan(value->as.real) : value->as.real == via->f64);
    case MSGPACK_OBJECT_STR:
        return value->type == GPUCOMM_TEXT && value->count == via->str.size &&
               reference_same_data(value->as.text, via->str.ptr, value->count);
    case MSGPACK_OBJECT_BIN:
        return value->type == GPUCOMM_BYTES && value->count == via->bin.size &&
               reference_same_data(value->as.bytes, via->bin.ptr, value->count);
    case MSGPACK_OBJECT_ARRAY:
        same = value->type == GPUCOMM_LIST && value->count == via->array.size;
        for (size_t i = 0; same && i < value->count; i++)
            same = !value->as.items[i].key && reference_same(&via->array.ptr[i], &value->as.items[i]);
        return same;
    case MSGPACK_OBJECT_MAP:
        same = value->type == GPUCOMM_MAP && value->count == via->map.size;
        for (size_t i = 0; same && i < value->count; i++)
            same = reference_same_entry(&via->map.ptr[i], &value->as.items[i]);
        return same;
    default:
        return value->type == GPUCOMM_NIL;
    }
}

static inline bool reference_is_reply(const msgpack_object *whole)
{
    if (whole->type != MSGPACK_OBJECT_ARRAY || whole->via.array.size != 4)
        return false;
    const msgpack_object *part = whole->via.array.ptr;
    return part[0].type == MSGPACK_OBJECT_POSITIVE_INTEGER && part[0].via.u64 == WIRE_REPLY &&
           part[1].type == MSGPACK_OBJECT_POSITIVE_INTEGER && part[1].via.u64 <= UINT32_MAX &&
           (part[2].type == MSGPACK_OBJECT_NIL || part[2].type == MSGPACK_OBJECT_STR);
}

/* Decodes any bytes, and aborts unless the reference accepts the same ones and reads the same from them. */
static inline const gpucomm_value *reference_decode(const char *data, size_t size, struct pool *pool)
{
    struct frame frame = {0};
    struct codec_reply reply;
    const gpucomm_value *result = codec_decode(data, size, &reply) ? codec_result(&reply, pool) : NULL;
    if (frame_scan(&frame, data, size) != FRAME_COMPLETE) {
        assert(!result);
        return NULL;
    }
    msgpack_zone *zone = msgpack_zone_new(256);
    msgpack_object whole;
    msgpack_unpack_return outcome = msgpack_unpack(data, frame.size_bytes, NULL, zone, &whole);
    assert(outcome == MSGPACK_UNPACK_SUCCESS && reference_is_reply(&whole) == (result != NULL));
    if (result) {
        const msgpack_object *part = whole.via.array.ptr;
        assert(reply.end == data + frame.size_bytes && reply.msgid == part[1].via.u64);
        assert(part[2].type == MSGPACK_OBJECT_NIL
                   ? !reply.error
                   : reply.error && reply.error_length == part[2].via.str.size &&
                         (!reply.error_length || reply.error == part[2].via.str.ptr));
        assert(!result->key && reference_same(&part[3], result));
    }
    msgpack_zone_free(zone);
    return result;
}

#endif
