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

/* What the leader has decided after a tile. */
enum bulk_move { BULK_RUNS_TILE, BULK_LETS_GO, BULK_ENDS_ROUND };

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

/* The leader's: reads which slots are open. False if the worker is to leave. */
WORKER_FUNCTION bool bulk_look(uint64_t open[WORKER_SLOT_WORDS], uint32_t serial)
{
    struct word first = load_word((const struct word *)worker_setup.state->open);
    struct word second = load_word((const struct word *)worker_setup.state->open + 1);
    open[0] = first.low;
    open[1] = first.high;
    open[2] = second.low;
    return second.high != serial; /* state->leave */
}

/* The leader's: takes note of what a claim returned. True if that is a tile. */
WORKER_FUNCTION bool bulk_take(struct team *team, uint32_t index, uint64_t unclaimed)
{
    if (unclaimed == 1)
        xor_relaxed(&worker_setup.state->open[index / 64], slot_bit(index));
    if ((int64_t)unclaimed <= 0)
        return false;
    team->claimed = unclaimed;
    team->held++;
    return true;
}

/* The leader's: waits for a tile and returns its slot, or BULK_LEAVE. */
WORKER_FUNCTION int32_t bulk_claim(struct team *team, uint32_t serial)
{
    team->held = 0;
    team->kept_steps = 0;
    for (uint32_t passes = 0;; passes += passes <= BULK_HOT_PASSES) {
        uint32_t ticket = bulk_ticket();
        uint64_t open[WORKER_SLOT_WORDS];
        if (!bulk_look(open, serial))
            return BULK_LEAVE;
        if (!(open[0] | open[1] | open[2])) {
            if (passes == BULK_HOT_PASSES)
                team_mark(team, 0);
            bulk_idle(ticket, passes);
            continue;
        }
        team->alone = bulk_count(open) == 1;
        uint32_t index = bulk_pick(team, open);
        if (bulk_take(team, index, subtract_acquire(&worker_setup.state->slots[index].unclaimed, 1)))
            return (int32_t)index;
        bulk_idle(ticket, 0);
    }
}

/* The leader's: sets up the tile that it has claimed, or none if the slot's verdict has ended the run. */
WORKER_FUNCTION void bulk_set_tile(struct team *team, uint64_t verdict)
{
    const struct position *at = &team->position;
    uint64_t tile = at->tiles - team->claimed, before = at->tiles_before + tile;
    team_set_tile(team, tile);
    if (slot_outcome((uint32_t)verdict) > OUTCOME_FINISHED) {
        team->entry = NULL;
        team->tile.verdict = OUTCOME_CANCELLED;
    } else if (before && before % BULK_PROGRESS_TILES == 0 && team->entry &&
               team->choice < WORKER_JOB_SLOTS) {
        store_relaxed(&worker_setup.mapped->boards[team->choice].tiles,
                      (uint64_t)at->serial << BOARD_TILE_BITS | before);
    }
}

/* False if the worker is to leave. Otherwise the team has a tile set up, of slot team->choice. */
WORKER_FUNCTION bool bulk_find_tile(struct team *team, uint32_t serial)
{
    if (TEAM_LEADER)
        team->choice = bulk_claim(team, serial);
    team_sync();
    if (team->choice == BULK_LEAVE)
        return false;
    const struct slot *slot = &worker_setup.state->slots[team->choice];
    uint64_t verdict = TEAM_LEADER ? load_relaxed(&slot->verdict) : 0;
    team_copy(&team->position, &slot->position, sizeof(struct position) + sizeof(struct call));
    team_sync();
    team_change_owner(team);
    if (TEAM_LEADER)
        bulk_set_tile(team, verdict);
    team_sync();
    return true;
}

/* The leader's: tries for another tile of the same step, which cannot end while the team holds one. That
 * takes one trip to the cache and no fence, where a fresh claim takes four. */
WORKER_FUNCTION bool bulk_stay(struct team *team, uint32_t index, uint32_t serial)
{
    struct slot *slot = &worker_setup.state->slots[index];
    if (!team->alone || team->tile.verdict ||
        team->claimed <= worker_setup.teams - worker_setup.express_teams)
        return false;
    uint64_t open[WORKER_SLOT_WORDS], unclaimed = subtract_relaxed(&slot->unclaimed, 1);
    uint64_t verdict = load_relaxed(&slot->verdict);
    team->alone = bulk_look(open, serial) && bulk_count(open) == 1;
    if (!bulk_take(team, index, unclaimed))
        return false;
    bulk_set_tile(team, verdict);
    return true;
}

/* The leader's: records a tile's verdict. One that ends the run takes the unclaimed tiles too; returns how
 * many. */
WORKER_FUNCTION uint64_t bulk_judge(struct team *team, uint32_t index, uint32_t verdict)
{
    struct slot *slot = &worker_setup.state->slots[index];
    uint64_t before = or_relaxed(&slot->verdict, SLOT_VERDICT(verdict));
    if (verdict == OUTCOME_FAILED && !(before & SLOT_VERDICT(OUTCOME_FAILED)))
        team_copy_message(team, slot->message);
    or_relaxed(&slot->unfinished, SLOT_JUDGED);
    int64_t unclaimed = verdict == OUTCOME_FINISHED ? 0 : (int64_t)exchange_relaxed(&slot->unclaimed, 0);
    if (unclaimed <= 0)
        return 0;
    xor_relaxed(&worker_setup.state->open[index / 64], slot_bit(index));
    return (uint64_t)unclaimed;
}

/* The leader's: reports the tiles that it holds. True if they were the last of their step. */
WORKER_FUNCTION bool bulk_finish(struct team *team, uint32_t index)
{
    struct slot *slot = &worker_setup.state->slots[index];
    uint32_t verdict = team->tile.verdict;
    uint64_t tiles = team->held + (verdict ? bulk_judge(team, index, verdict) : 0), unfinished = 0;
    bool judged = verdict;
    if (team->position.tiles > 1) {
        unfinished = subtract_release_acquire(&slot->unfinished, tiles) - tiles;
        judged = unfinished & SLOT_JUDGED;
        unfinished &= ~SLOT_JUDGED;
    }
    if (!unfinished && judged)
        team->position.verdict |= (uint32_t)load_relaxed(&slot->verdict);
    return !unfinished;
}

/* The leader's: runs the step at its position itself if that is one tile, and otherwise opens it to all. */
WORKER_FUNCTION enum bulk_move bulk_enter_step(struct team *team, uint32_t index)
{
    if (team->position.tiles > 1 || team->kept_steps++ == BULK_MAX_KEPT_STEPS) {
        slot_open(team, index);
        return BULK_LETS_GO;
    }
    team->claimed = team->held = 1;
    bulk_set_tile(team, 0);
    return BULK_RUNS_TILE;
}

/* The worker's own kind of tile, which runs in place of an op's and ends with the same barrier. */
WORKER_FUNCTION void bulk_clear(const struct team *team)
{
    uint64_t begin = (team->position.tiles - team->claimed) * SLOT_CLEAR_TILE_BYTES,
             left = team->call.clear_bytes - begin;
    team_clear(slot_area(team) + team->call.clear_offset + begin,
               left < SLOT_CLEAR_TILE_BYTES ? (uint32_t)left : SLOT_CLEAR_TILE_BYTES);
}

/* After a tile and its barrier. True if the team has another tile of the same slot set up. */
WORKER_FUNCTION bool bulk_end_tile(struct team *team, uint32_t serial)
{
    uint32_t index = (uint32_t)team->choice;
    if (TEAM_LEADER)
        team->move = bulk_stay(team, index, serial) ? BULK_RUNS_TILE
                     : !bulk_finish(team, index)    ? BULK_LETS_GO
                     : slot_next_step(team)         ? bulk_enter_step(team, index)
                                                    : BULK_ENDS_ROUND;
    team_sync();
    if (team->move != BULK_ENDS_ROUND)
        return team->move == BULK_RUNS_TILE;
    if (!slot_end_round(team, index))
        return false;
    if (TEAM_LEADER)
        position_start_round(&team->position, &team->call);
    return team_any(TEAM_LEADER && bulk_enter_step(team, index) == BULK_RUNS_TILE);
}

#endif
