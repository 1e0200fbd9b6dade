/* The worker on CPU threads: how the cpu back end runs a team, and how idle teams sleep. */
#ifndef KERNELS_HOST_H
#define KERNELS_HOST_H

#include <stdint.h>

#include "kernels/layout.h"

/* How often an idle team yields before it sleeps. */
#define HOST_EXPRESS_YIELDS 64u
#define HOST_BULK_YIELDS 8u

/* Both are set before the first team runs. Teams call `worker_notify` when they have something for the loop.
 */
extern struct worker_setup worker_setup;
extern void (*worker_notify)(void);

/* Runs team `number` on this thread until the launch numbered `serial` is told to leave. */
void worker_run_team(uint32_t number, uint32_t serial);

/* Call after sending an order. */
void express_wake(void);

/* A team takes a ticket, looks for work, and idles with that ticket; it does not sleep if woken since. */
uint32_t express_ticket(void);
void express_idle(const struct team *team, uint32_t ticket, uint32_t passes);
uint32_t bulk_ticket(void);
void bulk_idle(uint32_t ticket, uint32_t passes);
void bulk_wake(uint64_t tiles);
void loop_wake(void);

uint64_t worker_clock_ns(void);

#endif
