/* The memory of an express team, and what the daemon tells it of a lane. */
#ifndef KERNELS_EXPRESS_LAYOUT_H
#define KERNELS_EXPRESS_LAYOUT_H

#include <stdbool.h>
#include <stdint.h>

#define ALIGNED(bytes) __attribute__((aligned(bytes)))

#define WORKER_LANES 128

/* A team's sources of messages are its ring and then the lanes that it serves, with no gaps. */
#define EXPRESS_RING 0u
#define EXPRESS_MAX_SOURCES (1 + WORKER_LANES)
/* The most tiles in a call that has no area. */
#define EXPRESS_MAX_TILES 16u
/* The most calls of one lane that are fetched together. */
#define EXPRESS_MAX_BATCH 8u

/* Follows the call of an ORDER_LANE_ON. */
struct lane_places {
    uint64_t first; /* its address */
    uint64_t next;  /* the number of the next call's */
};

struct ALIGNED(16) express_source {
    uint64_t port;  /* of its next message */
    uint64_t taken; /* how many came before that one */
};

struct express_lane {
    uint8_t slot;
    uint8_t place; /* of its next call */
    uint8_t rest;  /* passes for which it is not polled */
    bool bulk;     /* its calls run in the slot */
};

/* What an express team must remember while the worker is off the card. */
struct ALIGNED(16) express_memory {
    struct express_source sources[EXPRESS_MAX_SOURCES];
    struct express_lane lanes[EXPRESS_MAX_SOURCES]; /* by source */
    uint32_t lane_count;
};

/* A tile of the call in hand. They are listed ahead, so that little is left to do between two of them. */
struct ALIGNED(16) express_tile {
    uint64_t items;  /* 0 in the one tile of a call that has no work */
    uint16_t values; /* their offset in the team */
    uint8_t op, step, repeat;
    uint8_t next; /* the place of the tile behind it, or 0 */
};

enum express_flag {
    EXPRESS_TAGGED = 1,
    EXPRESS_FENCES = 2,   /* the answer is not tagged, or it publishes */
    EXPRESS_OF_LANE = 4,  /* the flags from here on are of the lane's next call */
    EXPRESS_OVERLAPS = 8, /* making it ready clears memory, or writes where the outputs lie */
    EXPRESS_QUEUED = 16,  /* its inputs wait in the team's memory */
    EXPRESS_BATCHES = 32, /* express_fetch_batch looks for it */
    EXPRESS_ALONE = 64    /* express_await_alone can wait for it */
};

/* What to do behind the tile in hand. It does not change while that runs, so it can be read ahead. */
struct ALIGNED(16) express_ending {
    uint64_t port; /* of the answer */
    uint32_t tag;
    uint16_t offset, bytes; /* of the outputs, in the team */
    uint16_t next_tile;     /* its place in the list, or 0 if this is the last */
    uint16_t flags;
    uint32_t queue; /* the offset in the team of the first inputs that wait */
};

/* What an express team forgets when the worker leaves. */
struct express_turn {
    struct express_ending ending;
    uint8_t queued;  /* how many of the lane's later calls wait in the team's memory */
    uint8_t hot;     /* the source served last; if a lane, the team holds its call */
    uint8_t closing; /* the source that the order in hand turns off, or 0 */
    uint8_t tile_count;
    uint8_t batch;       /* how many of the hot lane's calls may be fetched together */
    uint8_t shorter;     /* orders in a row that were shorter than the guess */
    bool primed;         /* the hot lane's next call needs only its payload */
    bool last_taken;     /* the lane that is closing takes no further call */
    uint16_t guess;      /* pieces read with the hot head word */
    uint32_t passes;     /* since the last call */
    uint32_t stride;     /* between the hot lane's places */
    uint64_t call;       /* the number of the hot lane's call in hand, for its board */
    uint64_t started_ns; /* of the call in hand */
    uint64_t order;      /* the low half of the ring's head word */
    union {
        uint8_t lacks[EXPRESS_MAX_BATCH]; /* not 0 for a call of the batch that has not come whole */
        uint64_t all_lacks;
    };
};

#endif
