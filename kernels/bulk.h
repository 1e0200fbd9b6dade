/* A bulk team: claims tiles from the open slots, runs them, and opens the next step if it is the last to
 * finish. */
#ifndef KERNELS_BULK_H
#define KERNELS_BULK_H

#include "kernels/slot.h"

/* Of every 21 claims, high work has the first pick of 16, normal of 4 and low of 1; so none starves. */
#define BULK_HIGH_SHARE 16u
#define BULK_NORMAL_SHARE 4u
#define BULK_LOW_SHARE 1u
/* How many steps of one tile a team runs in a row before it looks at the other slots. */
#define BULK_MAX_KEPT_STEPS 4

#define BULK_LEAVE (-1)

WORKER_FUNCTION uint32_t bulk_count(const uint64_t open[WORKER_SLOT_WORDS])
{
    return (uint32_t)(count_bits(open[0]) + count_bits(open[1]) + count_bits(open[2]));
}

/* The leader's: narrows `open` to one priority, if any of it is open. */
WORKER_FUNCTION bool bulk_narrow(uint64_t open[WORKER_SLOT_WORDS], uint32_t rank)
{
    uint64_t ranked[WORKER_SLOT_WORDS];
    for (int i = 0; i < WORKER_SLOT_WORDS; i++)
        ranked[i] = open[i] & load_relaxed(&worker_setup.state->ranks[rank][i]);
    if (!bulk_count(ranked))
        return false;
    for (int i = 0; i < WORKER_SLOT_WORDS; i++)
        open[i] = ranked[i];
    return true;
}

/* The leader's: draws one of the open slots. */
WORKER_FUNCTION uint32_t bulk_pick(struct team *team, uint64_t open[WORKER_SLOT_WORDS])
{
    uint32_t skip = 0;
    if (bulk_count(open) > 1) {
        team->random = team->random * 1664525u + 1013904223u;
        uint32_t turn = (team->random >> 20) % (BULK_HIGH_SHARE + BULK_NORMAL_SHARE + BULK_LOW_SHARE);
        uint32_t first = (uint32_t)(turn >= BULK_HIGH_SHARE) + (turn >= BULK_HIGH_SHARE + BULK_NORMAL_SHARE);
        if (!bulk_narrow(open, first))
            for (uint32_t rank = 0; rank < PRIORITIES; rank++)
                if (rank != first && bulk_narrow(open, rank))
                    break;
        skip = (team->random >> 8) % bulk_count(open);
    }
    uint32_t index = 0;
    for (int i = 0; i < WORKER_SLOT_WORDS; i++) {
        uint32_t count = (uint32_t)count_bits(open[i]);
        if (skip < count) {
            uint64_t bits = open[i];
            for (uint32_t left = skip; left; left--)
                bits &= bits - 1;
            index = 64 * (uint32_t)i + (uint32_t)lowest_bit(bits);
        }
        skip -= count;
    }
    return index;
}

/* The leader's: waits for a tile and returns its slot, or BULK_LEAVE. */
WORKER_FUNCTION int32_t bulk_claim(struct team *team, uint32_t serial)
{
    struct worker_state *state = worker_setup.state;
    for (uint32_t passes = 0;; passes += passes <= BULK_HOT_PASSES) {
        uint32_t ticket = bulk_ticket();
        struct word first = load_word((const struct word *)state->open);
        struct word second = load_word((const struct word *)state->open + 1);
        uint64_t open[WORKER_SLOT_WORDS] = {first.low, first.high, second.low};
        if (second.high == serial) /* state->leave */
            return BULK_LEAVE;
        if (!bulk_count(open)) {
            if (passes == BULK_HOT_PASSES)
                team_mark(team, 0);
            bulk_idle(ticket, passes);
            continue;
        }
        uint32_t index = bulk_pick(team, open);
        int64_t unclaimed = (int64_t)subtract_acquire(&state->slots[index].unclaimed, 1);
        if (unclaimed == 1)
            xor_relaxed(&state->open[index / 64], slot_bit(index));
        if (unclaimed > 0) {
            team->claimed = (uint64_t)unclaimed;
            return (int32_t)index;
        }
        bulk_idle(ticket, 0);
    }
}

WORKER_FUNCTION void bulk_run(struct team *team, uint64_t tile)
{
    const struct position *at = &team->position;
    if (at->step == STEP_CLEAR) {
        uint64_t begin = tile * SLOT_CLEAR_TILE_BYTES, left = team->call.clear_bytes - begin;
        team_clear(slot_area(team) + team->call.clear_offset + begin,
                   left < SLOT_CLEAR_TILE_BYTES ? (uint32_t)left : SLOT_CLEAR_TILE_BYTES);
        team_sync();
    } else if (at->step < team->call.step_count) {
        team_run_tile(team, (uint32_t)at->step, at->repeat, at->round + 1, tile);
        if (team->tile.verdict == OP_VERDICT_FAIL)
            team_pad_message(team);
    }
}

/* The leader's: records a tile's verdict. One that ends the run takes the unclaimed tiles too; returns how
 * many. */
WORKER_FUNCTION uint64_t bulk_judge(struct team *team, uint32_t index, uint32_t verdict)
{
    struct slot *slot = &worker_setup.state->slots[index];
    uint64_t before = or_relaxed(&slot->verdict, SLOT_VERDICT(verdict));
    if (verdict == OUTCOME_FAILED && !(before & SLOT_VERDICT(OUTCOME_FAILED)))
        for (int i = 0; i < OP_MESSAGE_BYTES; i++)
            slot->message[i] = team->tile.message[i];
    or_relaxed(&slot->unfinished, SLOT_JUDGED);
    int64_t unclaimed = verdict == OUTCOME_FINISHED ? 0 : (int64_t)exchange_relaxed(&slot->unclaimed, 0);
    if (unclaimed <= 0)
        return 0;
    xor_relaxed(&worker_setup.state->open[index / 64], slot_bit(index));
    return (uint64_t)unclaimed;
}

/* The leader's: true if the team's tile was the last of its step. */
WORKER_FUNCTION bool bulk_finish(struct team *team, uint32_t index)
{
    struct slot *slot = &worker_setup.state->slots[index];
    struct position *at = &team->position;
    uint32_t verdict = team->tile.verdict;
    uint64_t tiles = 1 + (verdict ? bulk_judge(team, index, verdict) : 0), unfinished = 0;
    bool judged = verdict;
    if (at->tiles > 1) {
        unfinished = subtract_release_acquire(&slot->unfinished, tiles) - tiles;
        judged = unfinished & SLOT_JUDGED;
        unfinished &= ~SLOT_JUDGED;
    }
    if (!unfinished && judged)
        at->verdict |= (uint32_t)load_relaxed(&slot->verdict);
    uint64_t finished = at->tiles_before + at->tiles - unfinished;
    if (finished % BULK_PROGRESS_TILES == 0 && !judged && at->step != STEP_CLEAR && index < WORKER_JOB_SLOTS)
        store_relaxed(&worker_setup.mapped->boards[index].tiles,
                      (uint64_t)at->serial << BOARD_TILE_BITS | finished);
    return !unfinished;
}

WORKER_FUNCTION void bulk_main(struct team *team, uint32_t serial)
{
    for (;;) {
        if (TEAM_LEADER)
            team->choice = bulk_claim(team, serial);
        team_sync();
        if (team->choice == BULK_LEAVE)
            return;
        uint32_t index = (uint32_t)team->choice;
        const struct slot *slot = &worker_setup.state->slots[index];
        bool ending = false;
        if (team_thread() == TEAM_WIDTH - 1) {
            ending = slot_outcome((uint32_t)load_relaxed(&slot->verdict)) > OUTCOME_FINISHED;
            team->tile.verdict = ending ? OUTCOME_CANCELLED : OUTCOME_HALTED;
        }
        team_copy(&team->position, &slot->position, sizeof(struct position) + sizeof(struct call));
        ending = team_any(ending);
        for (int kept = 0;; kept++) {
            if (!ending)
                bulk_run(team, kept ? 0 : team->position.tiles - team->claimed);
            if (!team_any(TEAM_LEADER && bulk_finish(team, index)) || !slot_advance(team, index))
                break;
            if (team->position.tiles > 1 || kept == BULK_MAX_KEPT_STEPS) {
                if (TEAM_LEADER)
                    slot_open(team, index);
                break;
            }
        }
    }
}

#endif
