/* Frames msgpack messages. Any thread. */
#include "proto/frame.h"

#include <stdbool.h>

/* What follows each of the lead bytes 0xc0 to 0xdf: a big-endian count of `count_bytes`, then `fixed_bytes`.
 * The count is of further bytes if `children` is 0, and otherwise of that many values each. */
static const struct lead {
    uint8_t count_bytes, fixed_bytes, children;
} leads[32] = {
    {0, 0, 0},  {0, 0, 0}, {0, 0, 0}, {0, 0, 0}, {1, 0, 0}, {2, 0, 0}, {4, 0, 0}, {1, 1, 0},
    {2, 1, 0},  {4, 1, 0}, {0, 4, 0}, {0, 8, 0}, {0, 1, 0}, {0, 2, 0}, {0, 4, 0}, {0, 8, 0},
    {0, 1, 0},  {0, 2, 0}, {0, 4, 0}, {0, 8, 0}, {0, 2, 0}, {0, 3, 0}, {0, 5, 0}, {0, 9, 0},
    {0, 17, 0}, {1, 0, 0}, {2, 0, 0}, {4, 0, 0}, {2, 0, 1}, {4, 0, 1}, {2, 0, 2}, {4, 0, 2},
};

/* Steps over the small integers and short strings that most of a message is, within one container. */
static void skip_plain(struct frame *frame, const uint8_t *bytes, size_t length)
{
    size_t at = frame->size_bytes,
           safe = length < WIRE_MAX_MESSAGE_BYTES - 32 ? length : WIRE_MAX_MESSAGE_BYTES - 32;
    uint32_t left = frame->left[frame->depth];
    for (; left && at < safe && (bytes[at] < 0x80 || bytes[at] >> 5 == 5); left--)
        at += bytes[at] < 0x80 ? 1 : 1 + (bytes[at] & 0x1fu);
    frame->size_bytes = at;
    frame->left[frame->depth] = left;
}

/* Steps over one value's header and bytes, and into it if it is a container. FRAME_COMPLETE if that went
 * well. */
static enum frame_result take_value(struct frame *frame, const uint8_t *bytes, size_t length)
{
    size_t at = frame->size_bytes;
    if (at >= length)
        return FRAME_PARTIAL;
    uint8_t first = bytes[at++];
    struct lead lead = {0, 0, 0};
    uint64_t count = 0;
    if (first == 0xc1)
        return FRAME_MALFORMED;
    if (first >= 0xc0 && first < 0xe0) {
        lead = leads[first - 0xc0];
        if (at + lead.count_bytes > length)
            return FRAME_PARTIAL;
        for (int i = 0; i < lead.count_bytes; i++)
            count = count << 8 | bytes[at++];
    } else if (first >= 0x80 && first < 0xc0) {
        lead.children = first < 0x90 ? 2 : first < 0xa0 ? 1 : 0;
        count = first & (lead.children ? 0x0f : 0x1f);
    }
    uint64_t end = at + lead.fixed_bytes + (lead.children ? 0 : count), children = count * lead.children;
    if (end > WIRE_MAX_MESSAGE_BYTES)
        return FRAME_TOO_LARGE;
    if (frame->values + children > WIRE_MAX_VALUES)
        return FRAME_TOO_MANY;
    if (lead.children && frame->depth == WIRE_MAX_DEPTH)
        return FRAME_TOO_DEEP;
    frame->size_bytes = end;
    frame->values += (uint32_t)children;
    frame->left[frame->depth]--;
    if (children)
        frame->left[++frame->depth] = (uint32_t)children;
    return FRAME_COMPLETE;
}

enum frame_result frame_scan(struct frame *restrict frame, const void *restrict data, size_t length)
{
    if (frame->values == 0)
        frame->values = frame->left[0] = 1;
    for (;;) {
        skip_plain(frame, data, length);
        if (frame->left[frame->depth]) {
            enum frame_result result = take_value(frame, data, length);
            if (result != FRAME_COMPLETE)
                return result;
        }
        while (!frame->left[frame->depth]) {
            if (!frame->depth)
                return frame->size_bytes <= length ? FRAME_COMPLETE : FRAME_PARTIAL;
            frame->depth--;
        }
    }
}

const char *frame_problem(enum frame_result result)
{
    switch (result) {
    case FRAME_TOO_LARGE:
        return "a message is at most 64 MiB; send the data in parts or through a shared region";
    case FRAME_TOO_MANY:
        return "a message holds at most 1048576 values; send numbers as an array with bin data";
    case FRAME_TOO_DEEP:
        return "a message is at most 16 levels deep";
    default:
        return "these bytes are not MessagePack";
    }
}
