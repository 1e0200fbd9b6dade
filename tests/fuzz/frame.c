/* Holds the framer to msgpack-c: both must find the same end, however the bytes arrive. */
#undef NDEBUG
#include <assert.h>
#include <msgpack.h>

#include "proto/frame.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static uint32_t count_values(const msgpack_object *object, int depth)
{
    uint32_t count = 1;
    if (object->type == MSGPACK_OBJECT_ARRAY) {
        assert(depth < WIRE_MAX_DEPTH);
        for (uint32_t i = 0; i < object->via.array.size; i++)
            count += count_values(&object->via.array.ptr[i], depth + 1);
    } else if (object->type == MSGPACK_OBJECT_MAP) {
        assert(depth < WIRE_MAX_DEPTH);
        for (uint32_t i = 0; i < object->via.map.size; i++)
            count += count_values(&object->via.map.ptr[i].key, depth + 1) +
                     count_values(&object->via.map.ptr[i].val, depth + 1);
    }
    return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct frame whole = {0}, dripped = {0};
    enum frame_result result = frame_scan(&whole, data, size), dripped_result = FRAME_PARTIAL;
    for (size_t length = 0; length <= size && dripped_result == FRAME_PARTIAL; length++)
        dripped_result = frame_scan(&dripped, data, length);
    assert(result == dripped_result && whole.size_bytes == dripped.size_bytes);
    assert(whole.size_bytes <= WIRE_MAX_MESSAGE_BYTES && whole.values <= WIRE_MAX_VALUES);
    if (result > FRAME_MALFORMED)
        return 0; /* past a limit, which is what msgpack-c must be spared */

    msgpack_unpacked message;
    size_t used = 0;
    msgpack_unpacked_init(&message);
    msgpack_unpack_return theirs = msgpack_unpack_next(&message, (const char *)data, size, &used);
    if (result == FRAME_COMPLETE)
        assert(theirs == MSGPACK_UNPACK_SUCCESS && used == whole.size_bytes &&
               count_values(&message.data, 0) == whole.values);
    else
        assert(theirs == (result == FRAME_PARTIAL ? MSGPACK_UNPACK_CONTINUE : MSGPACK_UNPACK_PARSE_ERROR));
    msgpack_unpacked_destroy(&message);
    return 0;
}
