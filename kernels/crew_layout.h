/* The plan that the daemon makes for a crew, and the memory of its members. */
#ifndef KERNELS_CREW_LAYOUT_H
#define KERNELS_CREW_LAYOUT_H

#include "kernels/express_layout.h"
#include "kernels/tile.h"

#define CREW_MAX_MEMBERS 255u
#define CREW_MAX_STEPS 64
#define CREW_MAX_VALUES 32
#define CREW_MAX_HELD 3
/* In place of the inputs: the crew has ended. It is above any call's number, so it also pads a trade. */
#define CREW_END_TAG UINT32_MAX
/* A thread's on a CPU. A card's is what its shared memory allows. */
#define CREW_HOST_BYTES (128u << 10)

/* Device memory that the call writes. Each member works on a copy, and the captain writes its own back. */
struct ALIGNED(16) crew_span {
    uint64_t address;       /* 0 for the call's area */
    uint32_t offset, bytes; /* in a member's memory */
};

/* Whether a lane's reply is sent behind a step. In shares, the step's first output is all of it. */
enum crew_answer { CREW_ANSWER_NONE, CREW_ANSWER_WHOLE, CREW_ANSWER_IN_SHARES };

/* An array in device memory that a step only reads, and of which a member may hold a copy. */
struct crew_held {
    uint32_t bytes; /* for each item if `by_item`, and else of all of it; 0 if there is no such array */
    uint8_t value;
    bool by_item; /* then a member needs only its share's part */
};

/* One pass over a step of a node. Either every member runs all of it, or each runs a share and they trade the
 * results. */
struct ALIGNED(16) crew_step {
    uint32_t node; /* its offset among the call's nodes */
    uint32_t repeat;
    uint32_t trade;  /* its first word in a half of the exchange */
    uint8_t step;    /* of the node */
    uint8_t unit;    /* a share is a multiple of this many items; 0 if the step is not shared */
    uint8_t outs[2]; /* the values that it writes, if shared; twice the same if there is one */
    bool loaded;     /* its op is */
    uint8_t answer;  /* an enum crew_answer */
    struct crew_held held[CREW_MAX_HELD];
    uint16_t places[CREW_MAX_VALUES]; /* where a value's array is in a member's memory, in 16 bytes, or 0 */
};

/* Lies behind the call's nodes, and is followed by its spans and then its steps. The first span is the area.
 */
struct ALIGNED(16) crew_plan {
    uint32_t span_count, step_count;
    uint32_t memory_bytes;
    uint32_t room_bytes; /* behind those, for held arrays */
    /* The exchange lies in the area, and has a half for odd calls and one for even. Each starts with the
     * inputs. A word of it is two 32-bit values, each followed by the number of the crew's call. */
    uint32_t exchange_offset, exchange_words; /* of a half */
};

#define CREW_EXCHANGE_BYTES(plan) (2 * 16 * (plan)->exchange_words)

/* What follows a task, in this order. With none of them, the next is a shared step that awaits this one. */
enum {
    CREW_THEN_SYNC = 1,       /* and look at its verdict */
    CREW_THEN_SEND_SHARE = 2, /* of the reply */
    CREW_THEN_GATHER = 4,     /* its results */
    CREW_THEN_ANSWER = 8,     /* which is the captain's to do */
    CREW_THEN_MARK = 16,      /* the next task's op, which is a loaded one */
    CREW_THEN_END = 32        /* the call */
};

/* A step as one member runs it. All is set up when the crew forms. */
struct ALIGNED(16) crew_task {
    struct op_tile tile;
    op_entry entry; /* NULL if its share is empty */
    uint32_t then, mark;
    struct op_trade results; /* with CREW_THEN_GATHER */
    uint64_t values[CREW_MAX_VALUES];
};

/* The start of a member's fast memory. Its copies of the spans follow the tasks. */
struct ALIGNED(16) crew_member {
    struct op_trade inputs; /* its tag is the number of the call in hand, from 1 */
    uint64_t request;       /* a lane's port for that call */
    uint64_t refusals;
    uint32_t half_bytes; /* of the exchange */
    uint32_t place, task_count;
    uint32_t slot, rank, members;
    uint32_t serial;     /* of the launch */
    uint32_t recalled;   /* the captain's pass in which it was, or UINT32_MAX */
    uint32_t used_bytes; /* of this memory */
    struct crew_task tasks[];
};

#define CREW_TASKS_BYTES(count) (sizeof(struct crew_member) + (count) * sizeof(struct crew_task))

/* Device memory: a slot's part. */
struct crew_slot {
    uint64_t decision;       /* of its last muster */
    uint64_t departed;       /* members, the captain apart, that are done with the call's memory */
    uint64_t calls;          /* of all its crews */
    uint64_t request, place; /* of a lane's next call, as the last crew left them */
};

#endif
