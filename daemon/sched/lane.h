/* The daemon's side of lanes. A lane is on while an express team polls it, and is turned off for whatever
 * must happen between its calls. Loop thread. */
#ifndef DAEMON_SCHED_LANE_H
#define DAEMON_SCHED_LANE_H

#include "daemon/device/backend.h"
#include "daemon/device/region.h"
#include "daemon/sched/job.h"

/* Where the first place lies in a lane's memory. */
#define LANE_PLACES_OFFSET ROUND_UP(sizeof(struct lane_header), 128)

enum lane_phase {
    LANE_OFF,
    LANE_TURNING_ON,
    LANE_ON,
    LANE_TURNING_OFF,
    LANE_SETTLING /* its team takes no more calls, and bulk teams or a crew are finishing the last */
};

struct lane {
    struct job *job;
    struct region *region;
    struct lane_header *header; /* NULL until the region is open */
    uint32_t number, team;
    enum lane_phase phase;
    uint32_t version;       /* of its layout */
    uint64_t calls_seen;    /* by lanes_are_active */
    uint64_t calls_counted; /* in its op's usage */
    uint32_t calls_taken;
    uint32_t calls_owed; /* written before it was last turned off, and still to be run before it stays off */
    uint64_t counted;    /* the calls in flight at any arrival before this one are run or owed */
    bool cancelled;
    bool wants_crew; /* it is on, or turning on, to stay */
    bool is_busy;    /* it has been called since the tick before last, or turned on since the last */
    struct order order, cancel;
    struct waiter *opener;
};

static inline struct board *lane_board(const struct lane *lane)
{
    return &card.mapped->boards[WORKER_JOB_SLOTS + lane->number];
}

/* Of the call that follows the first `calls`. */
static inline char *lane_place(const struct lane *lane, uint64_t calls)
{
    const struct call *call = lane->job->run.call;
    return lane->region->host + LANE_PLACES_OFFSET +
           calls % call->depth * LANE_STRIDE(call->input_bytes, call->output_bytes);
}

static inline uint64_t lane_bytes(const struct call *call)
{
    return LANE_PLACES_OFFSET + call->depth * (uint64_t)LANE_STRIDE(call->input_bytes, call->output_bytes);
}

/* lane_open.c. For a job that is about to be admitted. `depth` is 0 unless the client has asked for one.
 * `opener` is given the lane while its region's descriptor is open. */
int lane_open(struct job *job, bool tagged, uint8_t depth, struct waiter *opener, struct error *error);

/* lane.c */
/* Gives the lane its number and team. There are fewer than WORKER_LANES. */
void lane_enlist(struct lane *lane);
/* Moves towards on or off, and has the job advance when it gets there. Unless the job is paused or aborts,
 * the calls in flight are run on the way to off. */
void lane_drive(struct job *job, bool on);
bool lane_is_off(const struct lane *lane);
/* Whether it takes no new call. */
bool lane_is_deaf(const struct lane *lane);
/* Whether it must first be turned on again, for calls that may have been in flight at `arrival`. */
bool lane_owes_calls(const struct lane *lane, uint64_t arrival);
uint64_t lane_calls(const struct lane *lane);
/* Has lanes_poll follow its calls for as long as somebody waits for one. */
void lane_watch(const struct lane *lane);
/* Tells the client whether it must wake whoever takes its calls. */
void lane_tell_state(const struct lane *lane);
/* Tells the client why the lane takes no more calls. */
void lane_tell_closed(struct lane *lane, enum error_code code, const char *text);
/* For a job that has ended. */
void lane_close(struct job *job);

/* lane_crew.c. Tells each of these lanes, which may be NULL, how many members its crew may have. */
void lanes_share_seats(struct lane *const lanes[WORKER_LANES]);

/* lane_usage.c. Adds to its op's usage what the card has told of the lane since the last time. */
void lane_count_usage(struct lane *lane);

void lanes_count_usage(void);
void lanes_poll(void);
bool lanes_are_watched(void);
/* As struct residence_hooks wants them. */
bool lanes_are_active(void);
void lanes_set_parked(bool parked);
bool lanes_were_called(void);

#endif
