/* The life of a slot: opening its steps, ending its rounds and reporting its runs. A team does this on its
 * own copy of the slot's position and call, and only while no other team holds a tile of the slot. */
#ifndef KERNELS_SLOT_H
#define KERNELS_SLOT_H

#include "kernels/muster.h"
#include "kernels/port.h"
#include "kernels/position.h"
#include "kernels/tally.h"

#define SLOT_CLEAR_TILE_BYTES (256u << 10)
/* Less than this is cleared sooner than a step can open. */
#define SLOT_CLEAR_AT_ONCE_BYTES (32u << 10)

#define SLOT_VERDICT(outcome) (1ull << (outcome))

WORKER_FUNCTION uint64_t slot_bit(uint32_t index)
{
    return 1ull << index % 64;
}

WORKER_FUNCTION unsigned char *slot_area(const struct team *team)
{
    return (unsigned char *)team_pointer(team->call.area);
}

/* The leader's: offers the tiles of the step at the team's position that no team has reserved. */
WORKER_FUNCTION void slot_offer(const struct team *team, uint32_t index)
{
    const struct position *at = &team->position;
    struct slot *slot = &worker_setup.state->slots[index];
    slot->position = *at;
    release_device(&slot->unclaimed, at->tiles - at->reserved);
    xor_relaxed(&worker_setup.state->open[index / 64], slot_bit(index));
    bulk_wake(at->tiles - at->reserved);
}

/* The leader's, while no other team is counted in the slot: begins a step that nobody has reserved. */
WORKER_FUNCTION void slot_reset_barriers(struct team *team, uint32_t index)
{
    team->position.reserved = team->position.phase = 0;
    store_relaxed(&worker_setup.state->slots[index].barriers[0].state, 0);
    store_relaxed(&worker_setup.state->slots[index].barriers[1].state, 0);
}

WORKER_FUNCTION void slot_open(struct team *team, uint32_t index)
{
    slot_reset_barriers(team, index);
    slot_offer(team, index);
}

/* Gives a slot the team's call. */
WORKER_FUNCTION void slot_assign(const struct team *team, uint32_t index)
{
    team_copy(&worker_setup.state->slots[index].call, &team->call, team->call.size_bytes);
    TEAM_EACH_ASIDE (rank, PRIORITIES) {
        uint64_t *members = &worker_setup.state->ranks[rank][index / 64];
        if (rank == team->call.priority)
            or_relaxed(members, slot_bit(index));
        else
            and_relaxed(members, ~slot_bit(index));
    }
}

/* Starts a run of the call that the slot was given, whose inputs are in its area. A lane's call is one run.
 */
WORKER_FUNCTION void slot_start(struct team *team, uint32_t index, uint64_t round, uint64_t limit)
{
    uint64_t clear_bytes = team->call.clear_bytes;
    if (clear_bytes <= SLOT_CLEAR_AT_ONCE_BYTES)
        team_clear(slot_area(team) + team->call.clear_offset, (uint32_t)clear_bytes);
    if (team->call.crew)
        muster_clear_exchange(&team->call);
    if (TEAM_CLERK && index >= WORKER_JOB_SLOTS)
        tally_start(index);
    if (TEAM_LEADER) {
        struct position *at = &team->position;
        at->round = round;
        at->limit = limit;
        at->tiles_before = 0;
        at->verdict = 0;
        if (index < WORKER_JOB_SLOTS)
            at->calls = 0;
        position_start_round(at, &team->call, NULL);
        if (clear_bytes > SLOT_CLEAR_AT_ONCE_BYTES) {
            position_rewind(at);
            at->tiles = (clear_bytes + SLOT_CLEAR_TILE_BYTES - 1) / SLOT_CLEAR_TILE_BYTES;
        }
        store_relaxed(&worker_setup.state->slots[index].verdict, 0);
    }
    team_sync();
    if (TEAM_LEADER && !(team->call.crew && muster_open(team, index)))
        slot_open(team, index);
}

WORKER_FUNCTION enum outcome slot_outcome(uint32_t verdict)
{
    return verdict & SLOT_VERDICT(OUTCOME_FAILED)      ? OUTCOME_FAILED
           : verdict & SLOT_VERDICT(OUTCOME_CANCELLED) ? OUTCOME_CANCELLED
           : verdict & SLOT_VERDICT(OUTCOME_FINISHED)  ? OUTCOME_FINISHED
                                                       : OUTCOME_HALTED;
}

WORKER_FUNCTION bool slot_is_cut_short(uint64_t verdict)
{
    return verdict & (SLOT_VERDICT(OUTCOME_FAILED) | SLOT_VERDICT(OUTCOME_CANCELLED));
}

/* Shows the host a finished round of a run that may go on, and takes the host's latest limit. */
WORKER_FUNCTION void slot_publish_round(struct team *team, uint32_t index)
{
    struct board *board = &worker_setup.mapped->boards[index];
    struct word *to = (struct word *)worker_setup.mapped->trays[index].outputs[team->position.round % 2];
    const struct word *from = (const struct word *)(slot_area(team) + team->call.output_offset);
    TEAM_EACH (i, team->call.output_bytes / 16)
        store_word(to + i, from[i]);
    team_sync();
    if (TEAM_LEADER) {
        if (team->call.output_bytes)
            fence_system();
        team->position.limit = store_then_load(&board->round, team->position.round, &board->limit);
    }
    team_sync();
}

/* The leader's: lets go of a lane's call. The first store lets the next call start, and the second lets the
 * loop reuse the slot, so they land in that order, and the next team waits for both. tests/model/settle.pml
 * is the model. */
WORKER_FUNCTION void slot_settle(uint32_t index, uint64_t calls)
{
    struct slot *slot = &worker_setup.state->slots[index];
    while (acquire_device(&slot->settling))
        crew_pause(0);
    store_relaxed(&slot->settling, 1);
    fence_system();
    release_after_fence(&slot->settled, calls);
    tally_publish(index);
    fence_system();
    release_after_fence(&worker_setup.mapped->boards[index].settled, calls);
    fence_system();
    release_after_fence(&slot->settling, 0);
}

/* Ends the run: answers the lane's client, or reports to the host. */
WORKER_FUNCTION void slot_report(struct team *team, uint32_t index)
{
    const struct position *at = &team->position;
    struct slot *slot = &worker_setup.state->slots[index];
    struct board *board = &worker_setup.mapped->boards[index];
    enum outcome outcome = slot_outcome(at->verdict);
    bool failed = outcome == OUTCOME_FAILED, cancelled = outcome == OUTCOME_CANCELLED;
    const void *payload = failed ? (const void *)slot->message : slot_area(team) + team->call.output_offset;
    uint32_t bytes = failed ? OP_MESSAGE_BYTES : cancelled ? 0 : team->call.output_bytes;
    if (index < WORKER_JOB_SLOTS) {
        /* The host may reuse the area at once, so no write to it may still be on its way. */
        if (TEAM_LEADER && !team->call.publishes)
            fence_device();
        team_send((struct word *)worker_setup.mapped->trays[index].report, worker_setup.tagged,
                  word_make(outcome, (uint32_t)at->round, (uint32_t)(at->round >> 32), at->serial), payload,
                  bytes, team->call.publishes);
    } else {
        if (TEAM_LEADER && failed)
            tally_fail(index);
        if (TEAM_CLERK)
            tally_stop(index);
        if (!cancelled) {
            if (TEAM_LEADER)
                store_relaxed(&board->round, at->calls);
            team_send((struct word *)team_pointer(at->reply), team->call.tagged,
                      word_make(failed ? LANE_CALL_FAILED : LANE_CALL_DONE, bytes, 0, (uint32_t)at->calls),
                      payload, bytes, team->call.publishes);
        }
        team_sync();
        if (TEAM_LEADER)
            slot_settle(index, at->calls);
    }
    if (TEAM_LEADER)
        loop_wake();
}

/* After a round and a barrier. True if the run goes on with another; if not, it has been reported. */
WORKER_FUNCTION bool slot_end_round(struct team *team, uint32_t index)
{
    const struct position *at = &team->position;
    if (!at->verdict && at->round < at->limit && index < WORKER_JOB_SLOTS)
        slot_publish_round(team, index);
    if (!at->verdict && at->round < at->limit)
        return true;
    slot_report(team, index);
    return false;
}

#endif
