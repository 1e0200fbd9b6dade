/* A bulk team: runs the tiles that it has claimed or reserved, and moves their slot from step to step. */
#ifndef KERNELS_BULK_H
#define KERNELS_BULK_H

#include "kernels/cross.h"

/* How many steps of one tile a team runs in a row before it looks at the other slots. */
#define BULK_MAX_KEPT_STEPS 4

/* What the leader has decided after a tile. */
enum bulk_move { BULK_RUNS_TILE, BULK_BEGINS_STEP, BULK_LETS_GO, BULK_ENDS_ROUND };

WORKER_FUNCTION struct slot *bulk_slot(const struct team *team)
{
    return &worker_setup.state->slots[team->choice];
}

/* The leader's: sets up the tile that it has claimed, or none if the slot's verdict has ended the run. */
WORKER_FUNCTION void bulk_set_tile(struct team *team, uint64_t verdict)
{
    if (slot_is_cut_short(verdict)) {
        team->entry = NULL;
        team->tile.verdict = OUTCOME_CANCELLED;
    }
    step_set_tile(team, team->position.tiles - team->bulk.left);
}

WORKER_FUNCTION void bulk_set_first_tile(struct team *team, uint64_t verdict)
{
    team->tile.verdict = OP_VERDICT_NONE;
    step_describe(team);
    bulk_set_tile(team, verdict);
    if (team->entry)
        team_mark(team, team->bulk.step.op + 1u);
}

/* The worker's own kind of tile, which runs in place of an op's. */
WORKER_FUNCTION void bulk_clear(const struct team *team)
{
    uint64_t begin = (team->position.tiles - team->bulk.left) * SLOT_CLEAR_TILE_BYTES,
             left = team->call.clear_bytes - begin;
    team_clear(slot_area(team) + team->call.clear_offset + begin,
               left < SLOT_CLEAR_TILE_BYTES ? (uint32_t)left : SLOT_CLEAR_TILE_BYTES);
}

/* Sets up the team's first tile of a step that it has claimed or kept. */
WORKER_FUNCTION void bulk_begin_step(struct team *team, uint64_t verdict)
{
    struct bulk_memory *bulk = &team->bulk;
    const struct position *at = &team->position;
    uint32_t thread = team_thread();
    if (step_lacks_node(team, at->node)) {
        team_sync();
        if (thread < TEAM_STAFF)
            step_fetch_nodes(team, thread, at->node);
        team_sync();
    }
    if (thread == CROSS_LEADER) {
        bulk->step = step_read(team);
        bulk_set_first_tile(team, verdict);
    }
    if (thread == CROSS_PLANNER) {
        bulk->width = 0;
        if (bulk->alone && step_has_prospects(team)) {
            bulk->barrier = barrier_of(team, at, 0);
            step_look_ahead(team, *at, step_read(team), barrier_target(at));
        }
    }
    if (thread < TEAM_STAFF)
        step_load_values(team, thread);
    team_sync();
    if (at->step == STEP_CLEAR)
        bulk_clear(team);
}

/* The leader's: tries for another tile of the same step, which cannot end while the team holds one. That
 * takes one trip to the cache and no fence, where a fresh claim takes four. */
WORKER_FUNCTION bool bulk_claim_again(struct team *team, uint32_t serial)
{
    struct slot *slot = bulk_slot(team);
    if (!team->bulk.alone || team->tile.verdict || (int64_t)team->bulk.left <= bulk_teams())
        return false;
    uint64_t open[WORKER_SLOT_WORDS], unclaimed = subtract_relaxed(&slot->unclaimed, 1);
    uint64_t verdict = load_relaxed(&slot->verdict);
    team->bulk.alone = claim_look(open, serial) && claim_count(open) == 1 && !claim_must_rest();
    if (!claim_take(team, (uint32_t)team->choice, unclaimed))
        return false;
    bulk_set_tile(team, verdict);
    return true;
}

/* The leader's: records its tile's verdict, which only the step's last team acts on. One that ends the run
 * takes the unclaimed tiles too. */
WORKER_FUNCTION void bulk_judge(struct team *team)
{
    struct slot *slot = bulk_slot(team);
    uint32_t verdict = team->tile.verdict;
    uint64_t before = or_relaxed(&slot->verdict, SLOT_VERDICT(verdict));
    if (verdict == OUTCOME_FAILED && !(before & SLOT_VERDICT(OUTCOME_FAILED)))
        team_copy_message(&team->tile, slot->message);
    barrier_break(barrier_of(team, &team->position, 0));
    if (verdict != OUTCOME_FINISHED)
        team->bulk.held += claim_rest((uint32_t)team->choice);
}

/* The leader's: keeps the step at its position if that is one tile, and otherwise opens it to all. */
WORKER_FUNCTION enum bulk_move bulk_enter_step(struct team *team, uint32_t serial)
{
    struct bulk_memory *bulk = &team->bulk;
    bool keeps = team->position.tiles == 1;
    if (keeps && ++bulk->kept_steps % BULK_MAX_KEPT_STEPS == 0) {
        uint64_t verdict = load_relaxed(&bulk_slot(team)->verdict);
        keeps = bulk->alone = !claim_is_wanted(serial) && !slot_is_cut_short(verdict);
    }
    if (!keeps) {
        slot_open(team, (uint32_t)team->choice);
        return BULK_LETS_GO;
    }
    slot_reset_barriers(team, (uint32_t)team->choice);
    bulk->left = bulk->held = 1;
    return BULK_BEGINS_STEP;
}

/* The leader's, as the last team of its step, which has left the barrier in this state. */
WORKER_FUNCTION enum bulk_move bulk_close_step(struct team *team, uint64_t state, uint32_t serial)
{
    struct position *at = &team->position;
    if (state & BARRIER_BROKEN)
        at->verdict |= (uint32_t)load_relaxed(&bulk_slot(team)->verdict);
    if (slot_is_cut_short(at->verdict))
        return BULK_ENDS_ROUND;
    if (!position_advance(at, &team->call, &team->bulk.cache, &team->bulk.step)) {
        at->round++;
        return BULK_ENDS_ROUND;
    }
    enum bulk_move move = bulk_enter_step(team, serial);
    if (move != BULK_BEGINS_STEP || team->call.node_bytes)
        return move;
    team->bulk.width = 0;
    bulk_set_first_tile(team, 0);
    return BULK_RUNS_TILE;
}

/* The leader's: reports its tiles and reserves none. Returns the barrier's state, though a team that has the
 * step to itself needs no barrier, and no fence. */
WORKER_FUNCTION uint64_t bulk_report_tiles(struct team *team)
{
    if (team->tile.verdict)
        bulk_judge(team);
    if (barrier_target(&team->position) == 1)
        return team->tile.verdict ? BARRIER_BROKEN + 1 : 1;
    fence_device();
    return barrier_arrive(barrier_of(team, &team->position, 0), team->bulk.held);
}

/* The leader's: begins a step whose barrier it has passed. The team with tile 0 offers what is left. */
WORKER_FUNCTION enum bulk_move bulk_pass(struct team *team, uint64_t state)
{
    team->position.reserved = barrier_waiters(state);
    if (team->tile.index == 0 && team->position.reserved < team->position.tiles)
        slot_offer(team, (uint32_t)team->choice);
    team_mark(team, team->bulk.step.op + 1u);
    return BULK_RUNS_TILE;
}

/* The leader's, after a tile and as far as cross_step has come. No other thread reads the call's nodes any
 * more, which matters since the run may end the moment that the team reports or withdraws. */
WORKER_FUNCTION enum bulk_move bulk_end_tile(struct team *team, enum cross_stage stage, uint32_t serial)
{
    struct bulk_memory *bulk = &team->bulk;
    uint64_t state;
    if (stage == CROSS_NOT_TRIED) {
        if (bulk_claim_again(team, serial))
            return BULK_RUNS_TILE;
        state = bulk_report_tiles(team);
        if (!barrier_is_empty(state, barrier_target(&team->position)))
            return BULK_LETS_GO;
    } else {
        uint64_t *barrier = barrier_of(team, &bulk->previous, 0), target = barrier_target(&bulk->previous);
        state = stage == CROSS_FENCED ? barrier_arrive(barrier, bulk->held)
                                      : barrier_withdraw(barrier, bulk->state, target);
        if (stage == CROSS_RESERVED && barrier_is_passed(state, target))
            return bulk_pass(team, state);
        if (!barrier_is_empty(state, target))
            return BULK_LETS_GO;
        team->position = bulk->previous;
        bulk->step = step_read(team);
        bulk->alone = false;
    }
    return bulk_close_step(team, state, serial);
}

/* Publishes or reports the round, and starts the next if the run goes on. */
WORKER_FUNCTION enum bulk_move bulk_end_round(struct team *team, uint32_t index, uint32_t serial)
{
    if (!slot_end_round(team, index))
        return BULK_LETS_GO;
    team_sync();
    if (TEAM_LEADER) {
        position_start_round(&team->position, &team->call, &team->bulk.cache);
        team->bulk.move = bulk_enter_step(team, serial);
    }
    team_sync();
    return (enum bulk_move)team->bulk.move;
}

/* True if the team has a tile set up, of slot team->choice. Otherwise that is CLAIM_LEAVE or CLAIM_MUSTER. */
WORKER_FUNCTION bool bulk_next_tile(struct team *team, enum cross_stage stage, uint32_t serial)
{
    enum bulk_move move = BULK_LETS_GO;
    uint64_t verdict = 0;
    if (stage != CROSS_NO_TILE) {
        if (TEAM_LEADER)
            team->bulk.move = bulk_end_tile(team, stage, serial);
        team_sync();
        move = (enum bulk_move)team->bulk.move;
    }
    if (move == BULK_RUNS_TILE)
        return true;
    if (move == BULK_ENDS_ROUND)
        move = bulk_end_round(team, (uint32_t)team->choice, serial);
    if (move == BULK_LETS_GO) {
        if (TEAM_LEADER) {
            team->bulk.cache.reach = 0;
            team->bulk.kept_steps = 0;
            team->choice = claim_any(team, serial);
        }
        team_sync();
        if (team->choice < 0)
            return false;
        const struct slot *slot = bulk_slot(team);
        verdict = TEAM_LEADER ? load_relaxed(&slot->verdict) : 0;
        team_copy(&team->position, &slot->position, sizeof(struct position) + sizeof(struct call));
        team_sync();
        team_change_owner(team);
    }
    bulk_begin_step(team, verdict);
    return true;
}

#endif
