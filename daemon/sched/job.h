/* A job, from its admission until it is dropped. Loop thread.
 *
 *   job_make.c    makes and admits it         job_flags.c  steers it
 *   job.c         drives it to its one end    job_wait.c   tells those who wait for it
 *   job_memory.c  gives it device memory      job_table.c  finds and keeps it
 *   lane.c        drives it if it is a lane    job_rebind.c  binds it again
 *   job_search.c  makes its rounds into searches, if its op is index.search */
#ifndef DAEMON_SCHED_JOB_H
#define DAEMON_SCHED_JOB_H

#include "daemon/base/stats.h"
#include "daemon/device/allocation.h"
#include "daemon/device/run.h"
#include "daemon/program/prepared.h"
#include "daemon/sched/queue.h"

#define JOB_ENDLESS UINT64_MAX
/* Job ids, rounds and times stay exact in a client that has only doubles. */
#define JOB_MAX_NUMBER ((UINT64_C(1) << 53) - 1)
#define JOB_MAX_INLINE_BYTES_FOR_USER MIB(2048)

/* job.c has the table of moves between these. */
enum job_state {
    JOB_OPENING, /* a lane whose memory is being pinned */
    JOB_QUEUED,  /* it waits for its buffers */
    JOB_ACTIVE,  /* in a round, or between two */
    JOB_COPYING, /* its memory is being allocated or copied */
    JOB_ENDED,
    JOB_RETIRED /* all who waited for it have been told */
};

/* How a job ends. */
enum job_fate { JOB_UNDECIDED, JOB_DONE, JOB_CANCELLED, JOB_FAILED };

struct job_output {
    uint8_t field, dtype;
    uint32_t offset, size_bytes; /* in `outputs` */
    struct shape shape;
};

/* One allocation, with its uses, its outputs' forms, its call and its small arrays behind it. */
struct job {
    struct task task;
    enum job_state state;
    enum { JOB_FREE, JOB_GATED, JOB_LANE } kind; /* what lets a round start: nothing, a flag, a call */
    uint64_t id;
    struct op *op;
    struct prepared *prepared; /* until it ends */
    pid_t pid;
    uint64_t rounds, round;
    uint64_t arrived_ns, started_ns, ended_ns; /* 0 until then */
    double fraction;

    /* Flags. Those that must wait their turn are in `changes` until then. */
    uint64_t data_ready;
    enum { JOB_GOES_ON, JOB_STOP_ASKED, JOB_STOP_DUE } stop;
    bool paused;
    uint32_t steered;  /* the fields that flags have set */
    uint64_t *scalars; /* the bits of each field */
    STAILQ_HEAD(, change) changes;
    uint32_t change_count;

    enum job_fate fate;
    bool aborts; /* its fate does not wait for the round in hand */
    enum error_code error_code;
    char *error_text; /* NULL if there was no memory for it */
    struct alarm *timeout;

    struct run run;
    struct lane *lane;
    struct job_search *search; /* for index.search, until it ends; `run` then never reaches the card */
    struct access *live;       /* of a live run, in place of its task's uses */
    /* Each is NULL if it needs none: its arrays and scratch; a lane's constants and a program's states; a
     * program's nodes; and an area that was too small, until its arrays have been moved. */
    struct allocation *area, *own, *image, *old_area;
    struct move *move;
    uint32_t states_to_clear;
    /* Whether its call is up to date: a round starts only then. */
    enum { JOB_UNLINKED, JOB_LINKED, JOB_UNBOUND } link_state;
    uint64_t inline_bytes; /* of host memory, charged for arrays that are copied */
    char *outputs;         /* those of `round`: behind the call, or an allocation of their own */
    char *arriving;        /* the next round's, if they are copied */
    bool has_outputs;
    uint64_t output_bytes;
    struct job_output *output_forms;
    int output_count;
    uint8_t dtypes[SIGNATURE_MAX_FIELDS];

    struct waiter *runner; /* of a `run` */
    struct tie tie;
    struct sorted waits; /* by round */

    /* A job from before a fault has no op and no call: only its packed report and `outputs`. */
    const char *report;
    uint32_t report_bytes, report_values;

    struct job *next_in_bucket;
    TAILQ_ENTRY(job) link, ended_link;
    size_t size_bytes;
    uint64_t rename_look;
};

struct job_options {
    uint64_t rounds, timeout_ms; /* a lane's rounds are those of each call */
    int priority;
    bool gated, live;
};

/* What one flag.set says. */
struct job_flags {
    bool paused, stop, reset, has_data_ready;
    struct program *program; /* for a lane to move to */
    uint64_t data_ready;
    uint32_t steered; /* a set of fields */
    uint64_t values[SIGNATURE_MAX_FIELDS];
};

/* A new binding for a job, with the memory that it needs. */
struct job_rebinding {
    struct prepared *prepared;
    struct allocation *area; /* NULL if the old one will do */
    struct use *uses;        /* NULL unless it is of another program */
};

/* Ends with NULL. */
extern const char *const job_priorities[];

static inline bool job_has_ended(const struct job *job)
{
    return job->state >= JOB_ENDED;
}

/* Whether its outputs are too large to travel with a report, and are copied after every round. */
static inline bool job_copies_outputs(const struct job *job)
{
    return job->kind != JOB_LANE && job->output_bytes > CALL_SMALL_BYTES;
}

/* job_make.c. Checks the limits and the rules of order, and makes a job that has not been admitted: it can
 * still be discarded, with nothing changed. */
struct job *job_make(struct prepared *prepared, const struct job_options *options, const struct peer *peer,
                     struct error *error);
void job_admit(struct job *job, uint64_t id);
void job_discard(struct job *job);
/* Has it cancelled when the client is gone. */
void job_tie(struct job *job, struct peer *peer);
/* Each fills in a part of the job from its prepared program. */
void job_gather_uses(struct job *job);
void job_take_scalars(struct job *job);

/* job_rebind.c. Changes nothing until the job, which must then be still, adopts the result. */
int job_rebind(const struct job *job, struct op *op, struct job_rebinding *rebinding, struct error *error);
void job_adopt(struct job *job, struct job_rebinding *rebinding);
void job_rebinding_drop(struct job_rebinding *rebinding);
/* Both; or else it gives the job its fate, and returns false. */
bool job_rebind_or_fail(struct job *job, struct op *op);

/* job_memory.c */
int job_make_memory(struct job *job, bool is_express, struct error *error);
/* Where the maker puts its inputs, or a lane's constants. */
char *job_inline_arrays(const struct job *job);
/* True once its memory is ready for a round. Until then it is JOB_COPYING, or has a fate. */
bool job_load(struct job *job);
/* For a job that is still: its buffers have other addresses, or it has another layout and perhaps `area`. */
void job_unlink(struct job *job);
void job_replace_area(struct job *job, struct allocation *area);
void job_fetch_outputs(struct job *job);
void job_release_memory(struct job *job);

/* job.c */
void job_move(struct job *job, enum job_state state);
void job_advance(struct later *later);
void job_on_run_ended(struct run *run, enum outcome outcome, const char *message);
/* Gives the job a fate, unless it has one. */
void job_decide(struct job *job, enum job_fate fate, enum error_code code, const char *text);
/* Does so, and ends it between tiles. It may have ended on return, but it is dropped only later. */
void job_end_early(struct job *job, enum job_fate fate, enum error_code code, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
/* The same, after the round in hand. */
void job_end_after_round(struct job *job, enum job_fate fate, enum error_code code, const char *text);
void job_get_error(const struct job *job, struct error *error);
void job_set_round(struct job *job, uint64_t round, uint64_t tiles_beyond);
/* Brings `round`, `outputs` and `fraction` up to date, and answers the waits that this satisfies. */
void job_peek(struct job *job);
/* Moves an active run's limit to where the flags and waits now put it. */
void job_update_limit(struct job *job);
/* Records what a round has left in the buffers that it writes. A whole one renews those that it does not
 * read. */
void job_mark_buffers(const struct job *job, bool whole);
/* Whether it may never end. */
bool job_is_unbounded(const struct job *job);
/* Whether it is between rounds, and touches no buffer until it advances again. */
bool job_is_still(const struct job *job);
/* How many rounds it may run, as far as its gate goes. */
uint64_t job_released_rounds(const struct job *job);
extern const struct task_rounds job_rounds;

/* job_flags.c. `waiter` is told once they have been applied; it is NULL if they say only `paused`. */
int job_set_flags(struct job *job, const struct job_flags *flags, struct waiter *waiter, struct error *error);
/* The two halves of that. A change that is never queued is freed with `free`. */
struct change *job_change_make(const struct job *job, const struct job_flags *flags, struct error *error);
void job_change_queue(struct job *job, struct change *change, bool paused, struct waiter *waiter);
/* Applies the changes whose turn has come. True if the next one waits only for the lane to be off. */
bool job_apply_changes(struct job *job);
/* Whether a change that arrived before `arrival` is still waiting. */
bool job_has_change_before(const struct job *job, uint64_t arrival);
void job_drop_changes(struct job *job);

/* job_wait.c. Gives `waiter` the job at that round or at its end, and nothing if the client goes first. */
int job_wait(struct job *job, uint64_t round, uint64_t timeout_ms, struct peer *peer, struct waiter *waiter,
             struct error *error);
/* The lowest round that anyone waits for, or JOB_ENDLESS. */
uint64_t job_awaited_round(const struct job *job);
/* Of many it may leave some for the job's next advance. */
void job_answer_waits(struct job *job);

/* job_table.c */
void job_table_add(struct job *job);
/* Keeps an ended job for as long as its user's limits allow. */
void job_table_retire(struct job *job);
/* Drops the ended jobs that are past those limits. Only here is an admitted job freed. */
void job_table_trim(void);
/* The job, if this client may see it; else NULL and an error. */
struct job *job_find(const struct peer *peer, uint64_t id, struct error *error);
/* All jobs, ended or not, oldest first. The others follow by `link`. */
struct job *job_first(void);
/* The first of them whose id is above `id`, or NULL. */
struct job *job_after(uint64_t id);
void job_free(struct job *job);

#endif
