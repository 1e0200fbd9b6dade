/* How a bulk team crosses straight from its tile to one of the next step.
 *
 * Between one step's last store and the next one's first load lie only a fence, an atomic add and a poll.
 * Every further instruction of the thread that does those would add some 5 ns on an H100, so other warps do
 * all the rest meanwhile: they set up the next step, and work out the one behind it. */
#ifndef KERNELS_CROSS_H
#define KERNELS_CROSS_H

#include "kernels/barrier.h"
#include "kernels/step.h"

/* Who acts, among the staff. */
#define CROSS_LEADER 0u
#define CROSS_SCOUT (32u % TEAM_WIDTH)
#define CROSS_PLANNER (64u % TEAM_WIDTH)

/* How far a team has come since its last tile. From CROSS_FENCED on, its position is the next step's. */
enum cross_stage { CROSS_NO_TILE, CROSS_NOT_TRIED, CROSS_FENCED, CROSS_RESERVED, CROSS_DONE };

/* The scout's: whether other work, a cancel or an order to leave should keep the team from reserving. */
WORKER_FUNCTION bool cross_is_called_away(const struct team *team, uint32_t serial)
{
    uint64_t open[WORKER_SLOT_WORDS],
        verdict = load_relaxed(&worker_setup.state->slots[team->choice].verdict), others = 0;
    bool stays = claim_look(open, serial);
    uint32_t index = (uint32_t)team->choice;
    for (uint32_t i = 0; i < WORKER_SLOT_WORDS; i++)
        others |= open[i] & ~(i == index / 64 ? slot_bit(index) : 0);
    return !stays || others || slot_is_cut_short(verdict) || claim_must_rest();
}

/* The planner's. */
WORKER_FUNCTION void cross_enter_step(struct team *team)
{
    struct bulk_memory *bulk = &team->bulk;
    bulk->previous = team->position;
    team->position = bulk->next;
    bulk->step = bulk->next_step;
    bulk->alone = true;
    step_describe(team);
}

/* The leader's, after its fence. */
WORKER_FUNCTION void cross_reserve(struct team *team, uint64_t *barrier, uint64_t held)
{
    uint32_t index = barrier_reserve(barrier, held);
    team->bulk.held = 1;
    team->bulk.barrier = barrier_of(team, &team->position, 0);
    step_set_tile(team, index);
    if (index == 0)
        store_relaxed(barrier_of(team, &team->position, 1), 0);
}

/* The scout's. True if the barrier is passed, with a team for every tile. */
WORKER_FUNCTION bool cross_wait(struct team *team, uint32_t serial)
{
    const struct position *previous = &team->bulk.previous;
    uint64_t target = barrier_target(previous), tiles = team->position.tiles;
    uint32_t mark = team->bulk.step.op + 1u;
    bool marks = mark != team->mark;
    uint64_t state = barrier_wait(barrier_of(team, previous, 0), target, serial);
    bool done = barrier_is_passed(state, target) && barrier_waiters(state) >= tiles;
    team->bulk.state = state;
    team->position.reserved = barrier_waiters(state);
    if (marks && done)
        team_mark(team, mark);
    return done;
}

/* The planner's. The team's beat stays odd, since its wait is short. */
WORKER_FUNCTION void cross_look_ahead(struct team *team)
{
    const struct bulk_memory *bulk = &team->bulk;
    uint64_t teams = barrier_target(&bulk->previous);
    team_beat_on(team);
    step_look_ahead(team, bulk->next, bulk->next_step, teams > bulk->next.tiles ? teams : bulk->next.tiles);
}

/* As each thread is through with a tile. Ends with a barrier. */
WORKER_FUNCTION enum cross_stage cross_step(struct team *team, uint32_t serial)
{
    struct bulk_memory *bulk = &team->bulk;
    uint32_t thread = team_thread(), refills = bulk->refills;
    if (team_any((team->tile.verdict != OP_VERDICT_NONE) | (bulk->width <= bulk->rank)))
        return CROSS_NOT_TRIED;

    uint64_t *barrier = NULL, held = 0;
    bool called_away = false, done = false;
    if (thread < TEAM_STAFF) {
        if (thread == CROSS_LEADER) {
            barrier = bulk->barrier;
            held = bulk->held;
            fence_device();
        }
        if (thread == CROSS_SCOUT)
            called_away = cross_is_called_away(team, serial);
        if (thread == CROSS_PLANNER)
            cross_enter_step(team);
        if (refills)
            step_fetch_nodes(team, thread, bulk->next.node);
    }
    if (team_any(called_away))
        return CROSS_FENCED;

    if (thread < TEAM_STAFF) {
        if (thread == CROSS_LEADER)
            cross_reserve(team, barrier, held);
        if (thread == CROSS_PLANNER)
            cross_look_ahead(team);
        step_load_values(team, thread);
        if (thread == CROSS_SCOUT)
            done = cross_wait(team, serial);
    }
    return team_any(done) ? CROSS_DONE : CROSS_RESERVED;
}

#endif
