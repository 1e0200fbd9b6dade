/* Finds where a msgpack message ends, and bounds it before msgpack-c allocates from its headers. */
#ifndef PROTO_FRAME_H
#define PROTO_FRAME_H

#include <stddef.h>
#include <stdint.h>

#include "proto/wire.h"

/* All zero at the start of a message. Scanning resumes where it stopped, so each byte is seen once. */
struct frame {
    size_t size_bytes; /* of the message once complete; until then, a size that it will at least reach */
    uint32_t values;   /* promised by the headers seen so far */
    uint32_t depth;
    uint32_t left[WIRE_MAX_DEPTH + 1];
};

enum frame_result {
    FRAME_COMPLETE,
    FRAME_PARTIAL,
    FRAME_MALFORMED,
    FRAME_TOO_LARGE,
    FRAME_TOO_MANY,
    FRAME_TOO_DEEP
};

/* `data` is the message from its first byte, as far as it has come; it may run on into the next. */
enum frame_result frame_scan(struct frame *frame, const void *data, size_t length);

/* What is wrong, for a result after FRAME_PARTIAL. */
const char *frame_problem(enum frame_result result);

#endif
