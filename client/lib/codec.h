/* Values to requests, and replies to values. Any thread. */
#ifndef CLIENT_LIB_CODEC_H
#define CLIENT_LIB_CODEC_H

#include <msgpack.h>

#include "client/lib/bytes.h"
#include "client/lib/gpucomm.h"

struct codec_request {
    const char *method;
    const gpucomm_value *params, *more; /* two runs of keys for one map */
    size_t count, more_count;
    bool notification;
    uint32_t msgid;
    const uint64_t *epoch; /* added unless NULL or among the keys */
};

/* Appends one whole message within the protocol's limits, or nothing. */
int codec_encode(struct bytes *output, const struct codec_request *request);

/* Points into the message and the zone. */
struct codec_reply {
    uint32_t msgid;
    const char *error; /* NULL if there is none; not terminated */
    size_t error_length;
    msgpack_object result;
};

/* `message` must have passed frame_scan. Clears the zone first. */
int codec_decode(const char *message, size_t size, msgpack_zone *zone, struct codec_reply *reply);
/* Clears the zone, and builds there a result that points nowhere else. */
int codec_result(const msgpack_object *object, msgpack_zone *zone, const gpucomm_value **result);

#endif
