/* The memory that the daemon and the worker share. order.h says who writes each word, and when. */
#ifndef KERNELS_LAYOUT_H
#define KERNELS_LAYOUT_H

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/crew_layout.h"
#include "kernels/express_layout.h"
#include "kernels/tile.h"
#include "proto/lane.h"

#define WORKER_MAX_OPS 256
#define WORKER_MAX_TEAMS 1024
#define WORKER_MAX_EXPRESS 16

/* A slot holds work that any bulk team may help with. Jobs borrow the first ones; each lane owns one. */
#define WORKER_JOB_SLOTS 64
#define WORKER_SLOTS (WORKER_JOB_SLOTS + WORKER_LANES)
#define WORKER_SLOT_WORDS (WORKER_SLOTS / 64)
/* How many teams may serve in crews. */
#define WORKER_SEATS(teams, express_teams) (((teams) - (express_teams)) / 2)

#define CALL_MAX_VALUES 32
#define CALL_MAX_STEPS 6
/* The most array data that travels with a call or a report, and that an express team holds in fast memory. */
#define CALL_SMALL_BYTES 8192u

enum priority { PRIORITY_HIGH, PRIORITY_NORMAL, PRIORITY_LOW, PRIORITIES };

struct call_step {
    uint64_t items, grain, tiles;
    uint64_t repeats; /* 0 skips the step */
};

#define CALL_MAX_WORDS (CALL_MAX_VALUES + CALL_MAX_STEPS * sizeof(struct call_step) / 8)

/* One op of a call that has several. Nodes lie packed one behind another, and a round runs every step of each
 * in turn. They never change while a run or lane that uses them is on. */
struct ALIGNED(16) call_node {
    uint16_t size_bytes; /* of this struct, cut off behind the last step; a multiple of 16 */
    uint8_t op, value_count, step_count;
    uint32_t relocate;              /* bit i: value i is an offset into the call's area */
    uint64_t words[CALL_MAX_WORDS]; /* values, then steps */
};

/* An op with all its arguments, or else a header with no values or steps that points to nodes. Arrays that
 * are not buffers lie in its area: first the inputs, then the in/out arrays, the outputs and the scratch.
 * Offsets and sizes are multiples of 16. */
struct ALIGNED(16) call {
    uint64_t area;  /* its device address, or 0 if it follows the call in an express team's memory */
    uint64_t nodes; /* their address, or 0 for a plain op */
    uint64_t round; /* rounds finished so far, or a lane's calls */
    uint64_t limit; /* the last round that may start; for a lane, the rounds of each call, with 0 for one */
    uint64_t clear_bytes;
    uint32_t clear_offset;
    uint32_t node_bytes;  /* of all the nodes */
    uint32_t input_bytes; /* sent behind the call, or through the lane, to the start of the area */
    uint32_t output_offset, output_bytes;
    uint32_t relocate; /* bit i: value i is an offset into the area */
    uint32_t owner;
    uint16_t area_bytes; /* if it has no area: the room that its arrays need */
    uint16_t size_bytes; /* of this struct, cut off behind the last step */
    uint8_t op, value_count, step_count, priority;
    uint8_t publishes;              /* the host, or a copy, reads device memory that the call writes */
    uint8_t crew;                   /* the members that it wants, if a crew_plan follows its nodes */
    uint8_t tagged;                 /* a lane's form of hand-off */
    uint8_t depth;                  /* how many calls a lane may have in flight */
    uint64_t words[CALL_MAX_WORDS]; /* values, then steps */
};

/* Whether an express team can run a round by itself, as a call with no area. `steps` counts every repeat of a
 * step that has work, and `tiles` the tiles of all those. */
static inline bool call_is_small(uint64_t area_bytes, uint64_t node_bytes, uint64_t steps, uint64_t tiles)
{
    return area_bytes + node_bytes <= CALL_SMALL_BYTES && tiles == steps && tiles <= EXPRESS_MAX_TILES;
}

/* The head word of an order is {kind | slot << 8, payload bytes, serial}. Every order is answered. */
enum order_kind {
    ORDER_CALL,     /* run a small call now; answered as a lane's call is, with its nanoseconds third */
    ORDER_START,    /* start a run of rounds in a slot, which ends with a report tagged `serial` */
    ORDER_CANCEL,   /* drop the rest of the slot's tiles */
    ORDER_LANE_ON,  /* start to serve a lane, of whose calls `round` are already answered */
    ORDER_LANE_OFF, /* take one last call, if it is there; answers {low 32 bits of the calls taken} */
    ORDER_PING,     /* answers with every team's beat */
    ORDER_LEAVE     /* return from the launch numbered `serial` */
};

/* The head word of a report is {outcome, low and high half of the rounds finished}. Its payload is the
 * outputs, or the op's message if it failed. The first three are also an op's verdicts. */
enum outcome { OUTCOME_HALTED, OUTCOME_FINISHED, OUTCOME_FAILED, OUTCOME_CANCELLED };

#define RING_DEPTH 16u
/* Never zero, so that a cleared port holds no message. */
#define RING_TAG(sequence) ((uint32_t)(sequence) | 0x80000000u)

/* Mapped: the way to one express team and back. */
struct ring {
    struct {
        ALIGNED(128) unsigned char order[PORT_BYTES(sizeof(struct call) + CALL_SMALL_BYTES)];
        ALIGNED(128) unsigned char answer[PORT_BYTES(CALL_SMALL_BYTES)];
    } places[RING_DEPTH];
};

#define BOARD_TILE_BITS 48

/* Mapped: what the daemon can see of a slot. */
struct board {
    ALIGNED(128) uint64_t limit; /* or the most members that a lane's crew may have */
    ALIGNED(128) uint64_t round; /* or a lane's calls */
    uint64_t tiles;              /* started in this run, below the low bits of its serial */
    uint64_t failed;             /* not 0 if the op has failed a call since the lane was turned on */
    uint64_t settled;            /* a lane's calls that bulk teams have let go of */
    uint64_t members;            /* of the crew that it has now */
    uint64_t crewed;             /* all the calls of its crews that have ended */
    uint64_t failures, busy_ns;  /* of all its lanes; see tally.h */
};

/* Mapped: what a job's slot sends back. */
struct tray {
    ALIGNED(128) unsigned char report[PORT_BYTES(CALL_SMALL_BYTES)];
    ALIGNED(128) uint64_t outputs[2][CALL_SMALL_BYTES / 8]; /* those of round r are in [r % 2] */
};

struct worker_mapped {
    struct ring rings[WORKER_MAX_EXPRESS];
    struct board boards[WORKER_SLOTS];
    struct tray trays[WORKER_JOB_SLOTS];
    uint64_t marks[WORKER_MAX_TEAMS]; /* 1 + the op that a team is running or has just run, else 0 */
};

#define STEP_CLEAR (-1)

/* How far a slot has come. */
struct ALIGNED(16) position {
    uint64_t tiles, repeat; /* of the open step */
    uint64_t round, limit;
    uint64_t tiles_before; /* the open step, in this run */
    uint64_t reply, calls; /* a lane's port, and its calls with this one; `calls` is 0 in a job */
    uint32_t node;         /* its offset among the call's nodes */
    int32_t step;
    uint32_t serial, verdict;
    uint32_t reserved; /* how many teams reserved a tile of this step as they left the last */
    uint32_t phase;    /* which of the slot's barriers ends this step */
};

#define SLOT_BARRIERS 4u

/* Device memory. The counters have lines of their own, since every bulk team hammers them. */
struct slot {
    ALIGNED(128) uint64_t unclaimed; /* signed: a claim that comes too late takes it below zero */
    struct {
        ALIGNED(128) uint64_t state;
    } barriers[SLOT_BARRIERS];
    ALIGNED(128) uint64_t verdict;
    uint64_t settled, settling;
    uint32_t fetched_bytes; /* of a lane's next call; only its express team uses this */
    struct crew_slot crew;
    char message[OP_MESSAGE_BYTES] ALIGNED(16);
    ALIGNED(128) uint64_t busy; /* these two are tally.h's */
    uint64_t failures;
    ALIGNED(128) struct position position;
    struct call call;
};

/* Device memory, all zero at first. */
struct worker_state {
    ALIGNED(128) uint64_t open[WORKER_SLOT_WORDS]; /* a hint: slots that have unclaimed tiles */
    uint64_t leave;
    uint64_t muster;
    ALIGNED(128) uint64_t booked; /* seats in crews */
    uint64_t refusals;            /* changes whenever there were too few; read with `booked` as one word */
    ALIGNED(128) uint64_t ranks[PRIORITIES][WORKER_SLOT_WORDS];
    ALIGNED(128) uint64_t beats[WORKER_MAX_TEAMS]; /* odd while the team is inside an op */
    struct slot slots[WORKER_SLOTS];
    struct express_memory express[WORKER_MAX_EXPRESS];
};

/* Constant while the worker runs, but for entries that no call uses. Teams are numbered express first. */
struct worker_setup {
    struct worker_state *state;
    struct worker_mapped *mapped;
    uint32_t express_teams, teams;
    uint32_t tagged; /* the form of hand-off in rings and trays */
    op_entry entries[WORKER_MAX_OPS];
};

#define NODE_CACHE_BYTES 2048u

/* A copy of a call's nodes from `offset` on. Those that start less than `reach` into it are whole. */
struct node_cache {
    ALIGNED(16) unsigned char bytes[NODE_CACHE_BYTES];
    uint32_t offset, reach;
};

/* What a position means: its step, and the op or node that this is of. */
struct ALIGNED(16) position_step {
    struct call_step shape;        /* all 0 if the step has no code */
    const struct call_step *steps; /* void once the cache moves on from this node */
    int32_t step_count;
    uint16_t node_bytes;
    uint16_t op;
};

/* What a bulk team knows of the call in hand. It forgets all this when the worker leaves. */
struct bulk_memory {
    struct node_cache cache;
    uint64_t values[CALL_MAX_VALUES]; /* of its node, relocated */
    struct position next, previous;   /* `next` unless `width` is 0; `previous` while it waits */
    struct position_step step, next_step;
    uint64_t *barrier;          /* that ends its step, unless `width` is 0 */
    uint64_t state;             /* of the barrier where it waited, when it last looked */
    uint64_t left;              /* the step's tiles from its own on; signed */
    uint64_t held;              /* tiles of this step that it has taken and not yet reported */
    ALIGNED(16) uint32_t width; /* how many teams the next step, or one soon after, can use */
    uint32_t rank;              /* it reserves a tile if `width` is greater */
    uint32_t refills;           /* the cache lacks the next step's node */
    uint32_t random, kept_steps, move;
    bool alone; /* at its last look no other slot was open */
};

/* A team's fast memory, beside the share that ops use. Whatever must outlast a tile is here, because an op
 * may use every register. */
struct ALIGNED(16) team {
    struct op_tile tile;
    op_entry entry;         /* of the tile; NULL if it has no code to run */
    const uint64_t *values; /* what the entry is given, in this struct */
    uint64_t beat;
    uint32_t number, mark, owner;
    int32_t choice;

    /* An express team's. */
    ALIGNED(16) struct express_tile tiles[EXPRESS_MAX_TILES];
    struct express_turn turn;
    struct express_memory express;

    struct position position;
    union {
        struct call call;
        unsigned char bytes[sizeof(struct call) + CALL_SMALL_BYTES];
        struct {
            unsigned char call_bytes[sizeof(struct call)];
            struct bulk_memory bulk; /* where an express team keeps its arrays */
        };
    };
};

#define WORKER_BLOCK_BYTES (OP_CARD_TEAMS * (OP_TEAM_BYTES + sizeof(struct team)))

static_assert(WORKER_LANES == 128, "the loop tests its set of watched lanes as two words");
static_assert(WORKER_JOB_SLOTS == 64, "the loop keeps the job slots that are taken in one word");
static_assert(WORKER_SLOTS == 64 * WORKER_SLOT_WORDS, "each slot has a bit in `open`");
static_assert(WORKER_SLOT_WORDS == 3 && offsetof(struct worker_state, leave) == 24,
              "a bulk team reads `open` and `leave` as two 16-byte words");
static_assert(WORKER_SLOTS <= 256, "an express team names a lane's slot in one byte");
static_assert(OP_CARD_WIDTH % 32 == 0 && OP_CARD_TEAMS * OP_CARD_WIDTH <= 1024,
              "teams are warps of one block");
static_assert(OP_CARD_TEAMS * OP_CARD_WIDTH * OP_CARD_REGISTERS <= 65536, "a block's registers fit an SM");
static_assert(OP_TEAM_BYTES % 16 == 0, "a team's memory is cleared and copied in 16-byte words");
static_assert(WORKER_MAX_OPS <= 256, "a call names its op in one byte");
static_assert(WORKER_MAX_TEAMS * 4 <= CALL_SMALL_BYTES, "the answer to a ping holds every team's beat");
static_assert(CALL_MAX_VALUES <= 32, "`relocate` has a bit for each value");
static_assert(sizeof(struct team) <= UINT16_MAX, "offsets in a team's memory have 16 bits");
static_assert(offsetof(struct call, words) % 16 == 0 && offsetof(struct call_node, words) == 16,
              "a header alone is a whole number of 16-byte words");
static_assert(offsetof(struct slot, call) - offsetof(struct slot, position) == sizeof(struct position) &&
                  offsetof(struct team, call) - offsetof(struct team, position) == sizeof(struct position),
              "a position and its call are copied together");

#endif
