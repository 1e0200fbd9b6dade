/* A queue of bytes that grows as needed. Its owner's thread. */
#ifndef CLIENT_LIB_BYTES_H
#define CLIENT_LIB_BYTES_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* All zero when empty. The queued bytes are data[start] to data[end - 1]. */
struct bytes {
    char *data;
    size_t start, end, capacity;
};

static inline size_t bytes_size(const struct bytes *bytes)
{
    return bytes->end - bytes->start;
}

static inline void bytes_free(struct bytes *bytes)
{
    free(bytes->data);
    *bytes = (struct bytes){0};
}

/* Makes room for `more` bytes at `end`. It may move the queued bytes. */
static inline bool bytes_reserve(struct bytes *bytes, size_t more)
{
    if (bytes->capacity - bytes->end >= more)
        return true;
    size_t size = bytes_size(bytes), capacity = size + size / 2 + more;
    if (bytes->start)
        memmove(bytes->data, bytes->data + bytes->start, size);
    bytes->start = 0;
    bytes->end = size;
    if (capacity <= bytes->capacity)
        return true;
    char *data = realloc(bytes->data, capacity);
    if (!data)
        return false;
    bytes->data = data;
    bytes->capacity = capacity;
    return true;
}

static inline bool bytes_append(struct bytes *bytes, const void *data, size_t size)
{
    if (!size)
        return true;
    if (!bytes_reserve(bytes, size))
        return false;
    memcpy(bytes->data + bytes->end, data, size);
    bytes->end += size;
    return true;
}

/* Drops the first `size` bytes. An emptied queue keeps its memory unless that is more than `keep_bytes`. */
static inline void bytes_consume(struct bytes *bytes, size_t size, size_t keep_bytes)
{
    bytes->start += size;
    if (bytes->start < bytes->end)
        return;
    bytes->start = bytes->end = 0;
    if (bytes->capacity > keep_bytes)
        bytes_free(bytes);
}

#endif
