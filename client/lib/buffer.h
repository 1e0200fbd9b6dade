/* What buffers, regions and transfers share. The connection's thread. */
#ifndef CLIENT_LIB_BUFFER_H
#define CLIENT_LIB_BUFFER_H

#include "client/lib/client.h"

struct gpucomm_region {
    gpucomm *client;
    uint64_t id, session;
    char *data;
    size_t bytes;
};

/* False once the connection that it was opened on has gone. */
bool region_alive(const gpucomm_region *region);
/* Queues one read or write of a span that has passed span_verify. */
int region_send(const gpucomm_region *region, size_t offset_bytes, const gpucomm_span *span, bool write,
                uint64_t *id);
/* Waits for it. `round` may be NULL. */
int region_finish(const gpucomm_region *region, uint64_t id, int64_t *round);

/* Checks what can be checked without the daemon, and gives the span's size. */
int span_check(const gpucomm_span *span, size_t *bytes);
/* Checks the span against its buffer. A region carries no dtype, and a refused transfer must change nothing.
 */
int span_verify(gpucomm *client, const gpucomm_span *span);
int span_check_dtype(const gpucomm_span *span, gpucomm_dtype actual);

#endif
