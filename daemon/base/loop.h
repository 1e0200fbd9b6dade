/* The loop: when it spins and when it sleeps, and the three ways to have something happen later. Loop thread,
 * but for loop_interrupt. */
#ifndef DAEMON_BASE_LOOP_H
#define DAEMON_BASE_LOOP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <uv.h>

#include "proto/error.h"

#define CONTAINER(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define ROUND_UP(value, unit) (((value) + (unit)-1) / (unit) * (unit))
#define MS_NS UINT64_C(1000000)
#define MIB(count) ((uint64_t)(count) << 20)

/* What a pass over the card leaves unfinished. */
enum loop_load { LOOP_IDLE, LOOP_WAITING, LOOP_WORKING };

extern uv_loop_t loop;
/* Monotonic, as of the start of this pass or of the last read from a client. */
extern uint64_t loop_now_ns;

/* `pass` runs once in each turn. LOOP_WAITING has it called again in time, and LOOP_WORKING at once.
 * While the loop spins, `stay` may have it pass again for a short while without a look at its descriptors. */
int loop_init(enum loop_load (*pass)(void), bool (*stay)(void), struct error *error);
/* For a card. A CPU worker needs the core more than the loop does, and interrupts it instead. */
void loop_allow_spinning(void);
/* A request has come, so another may follow soon. */
void loop_heard(void);
/* The same holds once a reply has gone. */
void loop_answered(void);
/* Work has been handed to the card, and may be done soon. */
void loop_expect(void);
/* Makes the loop pass. Any thread. */
void loop_interrupt(void);

/* Runs after the present request or completion, so that no change of state calls back into its cause. */
struct later {
    TAILQ_ENTRY(later) link;
    bool scheduled;
    void (*run)(struct later *later);
};

void later_schedule(struct later *later);
void later_cancel(struct later *later);
bool later_any(void);
/* Runs them in order, for as long as loop_spend allows. */
void later_drain(void);
/* Counts one small piece of work, such as a reply. False once this pass has had its fill: whoever has a long
 * list to get through then goes on later, so that no client waits for all of it. */
bool loop_spend(void);
/* For when the loop will not pass again. */
void loop_spend_freely(void);

/* A one-shot timer. NULL if out of memory. It is gone once `ring` has been called or it is cancelled. */
struct alarm;
struct alarm *alarm_start(uint64_t delay_ms, void (*ring)(void *context), void *context);
void alarm_cancel(struct alarm **alarm);

/* A slow call: `work` runs on a pool thread, then `done` on the loop's. */
struct offload {
    uv_work_t request;
    void (*work)(struct offload *offload), (*done)(struct offload *offload);
};

void offload_start(struct offload *offload, void (*work)(struct offload *), void (*done)(struct offload *));
size_t offload_count(void);

#endif
