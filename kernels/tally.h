/* Counts a lane's failed calls and its time on the card. Each function is one thread's.
 *
 * Both counts belong to the slot, and go on from one lane to the next. No call waits for them: time is added
 * by a clerk that does not ask for the sum, and crosses the bus only with a ping or as the card lets go. */
#ifndef KERNELS_TALLY_H
#define KERNELS_TALLY_H

#include "kernels/team.h"

/* slot.busy is twice the nanoseconds. A call that one team starts and another ends takes off its start and
 * adds its end, and between the two the word is odd. */
WORKER_FUNCTION void tally_change(uint32_t index, uint64_t amount)
{
    (void)subtract_relaxed(&worker_setup.state->slots[index].busy, 0 - amount);
}

WORKER_FUNCTION void tally_add(uint32_t index, uint64_t time_ns)
{
    tally_change(index, 2 * time_ns);
}

WORKER_FUNCTION void tally_start(uint32_t index)
{
    tally_change(index, 1 - 2 * worker_clock_ns());
}

WORKER_FUNCTION void tally_stop(uint32_t index)
{
    tally_change(index, 2 * worker_clock_ns() - 1);
}

/* Shows the host the time so far, with that of a call in hand. */
WORKER_FUNCTION void tally_publish(uint32_t index)
{
    uint64_t now_ns = worker_clock_ns(), busy = load_relaxed(&worker_setup.state->slots[index].busy);
    int64_t time_ns = (int64_t)(busy % 2 ? busy - 1 + 2 * now_ns : busy) / 2;
    if (time_ns > 0)
        store_relaxed(&worker_setup.mapped->boards[index].busy_ns, (uint64_t)time_ns);
}

/* Before the answer to a call that the op has failed. */
WORKER_FUNCTION void tally_fail(uint32_t index)
{
    struct board *board = &worker_setup.mapped->boards[index];
    store_relaxed(&board->failed, 1);
    store_relaxed(&board->failures,
                  subtract_relaxed(&worker_setup.state->slots[index].failures, 0 - (uint64_t)1) + 1);
}

#endif
