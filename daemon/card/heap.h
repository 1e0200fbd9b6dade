/* Device memory. Small blocks come at once from an arena; others from the back end, off the loop. Loop
 * thread. */
#ifndef DAEMON_CARD_HEAP_H
#define DAEMON_CARD_HEAP_H

#include "daemon/loop.h"

struct block {
    uint64_t address; /* 0 if there is none; aligned to 512 */
    uint64_t size_bytes;
    bool zeroed, in_arena, lasts;
    struct chore chore;
    void (*done)(struct block *block);
};

int heap_init(struct error *error);

/* Each returns true if it is through, and otherwise calls `done` when it is. A block that `lasts`, such as a
 * buffer's, leaves room in the arena for those of jobs. */
bool heap_allocate(struct block *block, uint64_t size_bytes, bool lasts, void (*done)(struct block *));
bool heap_release(struct block *block, void (*done)(struct block *));

#endif
