/* Moves a lane's calls, failures and time from its board to its op. Loop thread. */
#include "daemon/sched/lane.h"

/* By lane number, since the card's counts go on from one lane to the next. */
static uint64_t failures_counted[WORKER_LANES], busy_counted_ns[WORKER_LANES];

/* Several teams write a board, so an older value may land after a newer one. */
static uint64_t take_growth(const uint64_t *told, uint64_t *counted)
{
    uint64_t before = *counted, now = __atomic_load_n(told, __ATOMIC_RELAXED);
    *counted = MAX(before, now);
    return *counted - before;
}

void lane_count_usage(struct lane *lane)
{
    const struct board *board = lane_board(lane);
    usage_add(&lane->job->op->usage, take_growth(&board->round, &lane->calls_counted),
              take_growth(&board->failures, &failures_counted[lane->number]),
              take_growth(&board->busy_ns, &busy_counted_ns[lane->number]));
}
