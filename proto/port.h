/* A host's side of a port (see lane.h). One thread writes a port and one reads it. */
#ifndef PROTO_PORT_H
#define PROTO_PORT_H

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#include "proto/lane.h"

#define PORT_PREFETCH_WORDS 128

/* A word is two halves. The half with the tag is stored second and loaded first, so between two hosts the
 * tagged form needs nothing beyond release and acquire. */
static inline void port_store_word(void *port, size_t index, const void *piece, uint32_t tag)
{
    uint64_t *word = (uint64_t *)port + 2 * index, low;
    uint32_t high;
    memcpy(&low, piece, 8);
    memcpy(&high, (const char *)piece + 8, 4);
    __atomic_store_n(&word[0], low, __ATOMIC_RELAXED);
    __atomic_store_n(&word[1], (uint64_t)tag << 32 | high, __ATOMIC_RELEASE);
}

/* Returns the word's tag. */
static inline uint32_t port_load_word(const void *port, size_t index, void *piece)
{
    const uint64_t *word = (const uint64_t *)port + 2 * index;
    uint64_t high = __atomic_load_n(&word[1], __ATOMIC_ACQUIRE);
    uint64_t low = __atomic_load_n(&word[0], __ATOMIC_RELAXED);
    memcpy(piece, &low, 8);
    memcpy((char *)piece + 8, &high, 4);
    return (uint32_t)(high >> 32);
}

static inline void port_send(void *port, bool tagged, uint32_t tag, const uint32_t head[3],
                             const void *payload, size_t bytes)
{
    if (tagged) {
        size_t whole = bytes / PORT_PIECE_BYTES, rest = bytes % PORT_PIECE_BYTES;
#pragma GCC unroll 4
        for (size_t i = 0; i < whole; i++)
            port_store_word(port, 1 + i, (const char *)payload + i * PORT_PIECE_BYTES, tag);
        if (rest) {
            char piece[PORT_PIECE_BYTES] = {0};
            memcpy(piece, (const char *)payload + bytes - rest, rest);
            port_store_word(port, 1 + whole, piece, tag);
        }
    } else if (bytes) {
        memcpy((char *)port + PORT_FENCED_OFFSET, payload, bytes);
    }
    port_store_word(port, 0, head, tag);
}

/* True once the head word of message `tag` is there. */
static inline bool port_peek(const void *port, uint32_t tag, uint32_t head[3])
{
    return port_load_word(port, 0, head) == tag;
}

/* After port_peek. False if a tagged piece is still on its way: `payload` is then unspecified; call again. */
static inline bool port_receive(const void *port, bool tagged, uint32_t tag, void *payload, size_t bytes)
{
    if (!tagged) {
        if (bytes)
            memcpy(payload, (const char *)port + PORT_FENCED_OFFSET, bytes);
        return true;
    }
    size_t whole = bytes / PORT_PIECE_BYTES, rest = bytes % PORT_PIECE_BYTES;
    uint32_t differs = 0;
    /* The card has just written every line. The loop below would meet their misses only a few at a time. */
    for (size_t word = 4; word <= whole + 1 && word < PORT_PREFETCH_WORDS; word += 4)
        __builtin_prefetch((const char *)port + word * PORT_WORD_BYTES);
#pragma GCC unroll 4
    for (size_t i = 0; i < whole; i++)
        differs |= port_load_word(port, 1 + i, (char *)payload + i * PORT_PIECE_BYTES) ^ tag;
    if (rest) {
        char piece[PORT_PIECE_BYTES];
        differs |= port_load_word(port, 1 + whole, piece) ^ tag;
        memcpy((char *)payload + bytes - rest, piece, rest);
    }
    return !differs;
}

#endif
