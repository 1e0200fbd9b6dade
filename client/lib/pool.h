/* Memory for one result, handed out in pieces and taken back all at once. Its owner's thread. */
#ifndef CLIENT_LIB_POOL_H
#define CLIENT_LIB_POOL_H

#include <stdint.h>
#include <stdlib.h>

#define POOL_BLOCK_BYTES (32u << 10) /* a result that fits needs no allocation */

struct pool_block {
    struct pool_block *older;
    uint64_t data[];
};

/* All zero when empty. The oldest block has the usual size, and is kept for the next result. */
struct pool {
    struct pool_block *newest;
    char *at;
    size_t room_bytes;
};

static inline void *pool_add_block(struct pool *pool, size_t size)
{
    struct pool_block *block = malloc(sizeof *block + size);
    if (!block)
        return NULL;
    block->older = pool->newest;
    *pool = (struct pool){block, (char *)block->data, size};
    return block;
}

/* Aligned for any dtype. `size` is above 0. NULL without memory. */
static inline void *pool_take(struct pool *pool, size_t size)
{
    size = (size + sizeof(uint64_t) - 1) & ~(sizeof(uint64_t) - 1);
    while (__builtin_expect(size > pool->room_bytes, 0)) {
        if (!pool_add_block(pool, pool->newest && size > POOL_BLOCK_BYTES ? size : POOL_BLOCK_BYTES))
            return NULL;
    }
    char *piece = pool->at;
    pool->at += size;
    pool->room_bytes -= size;
    return piece;
}

static inline void pool_clear(struct pool *pool)
{
    struct pool_block *block = pool->newest;
    if (!block)
        return;
    for (struct pool_block *older; (older = block->older); block = older)
        free(block);
    *pool = (struct pool){block, (char *)block->data, POOL_BLOCK_BYTES};
}

static inline void pool_free(struct pool *pool)
{
    pool_clear(pool);
    free(pool->newest);
    *pool = (struct pool){0};
}

#endif
