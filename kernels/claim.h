/* How a bulk team's leader finds an open slot, by priority, and claims a tile of it. */
#ifndef KERNELS_CLAIM_H
#define KERNELS_CLAIM_H

#include "kernels/slot.h"

/* Of every 21 claims, high work has the first pick of 16, normal of 4 and low of 1; so none starves. */
#define CLAIM_HIGH_SHARE 16u
#define CLAIM_NORMAL_SHARE 4u
#define CLAIM_LOW_SHARE 1u

#define CLAIM_LEAVE (-1)
#define CLAIM_MUSTER (-2)

WORKER_FUNCTION uint32_t claim_count(const uint64_t open[WORKER_SLOT_WORDS])
{
    return (uint32_t)(count_bits(open[0]) + count_bits(open[1]) + count_bits(open[2]));
}

/* Narrows `open` to one priority, if any of it is open. */
WORKER_FUNCTION bool claim_narrow(uint64_t open[WORKER_SLOT_WORDS], uint32_t rank)
{
    uint64_t ranked[WORKER_SLOT_WORDS];
    for (int i = 0; i < WORKER_SLOT_WORDS; i++)
        ranked[i] = open[i] & load_relaxed(&worker_setup.state->ranks[rank][i]);
    if (!claim_count(ranked))
        return false;
    for (int i = 0; i < WORKER_SLOT_WORDS; i++)
        open[i] = ranked[i];
    return true;
}

/* Draws one of the open slots. */
WORKER_FUNCTION uint32_t claim_pick(struct team *team, uint64_t open[WORKER_SLOT_WORDS])
{
    uint32_t skip = 0;
    if (claim_count(open) > 1) {
        team->bulk.random = team->bulk.random * 1664525u + 1013904223u;
        uint32_t turn = (team->bulk.random >> 20) % (CLAIM_HIGH_SHARE + CLAIM_NORMAL_SHARE + CLAIM_LOW_SHARE);
        uint32_t first =
            (uint32_t)(turn >= CLAIM_HIGH_SHARE) + (turn >= CLAIM_HIGH_SHARE + CLAIM_NORMAL_SHARE);
        if (!claim_narrow(open, first))
            for (uint32_t rank = 0; rank < PRIORITIES; rank++)
                if (rank != first && claim_narrow(open, rank))
                    break;
        skip = (team->bulk.random >> 8) % claim_count(open);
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

/* Reads which slots are open. False if the worker is to leave. */
WORKER_FUNCTION bool claim_look(uint64_t open[WORKER_SLOT_WORDS], uint32_t serial)
{
    struct word first = load_word((const struct word *)worker_setup.state->open);
    struct word second = load_word((const struct word *)worker_setup.state->open + 1);
    open[0] = first.low;
    open[1] = first.high;
    open[2] = second.low;
    return second.high != serial; /* state->leave */
}

/* Whether a slot is open, or the worker is to leave. */
WORKER_FUNCTION bool claim_is_wanted(uint32_t serial)
{
    uint64_t open[WORKER_SLOT_WORDS];
    bool stays = claim_look(open, serial);
    return !stays || (open[0] | open[1] | open[2]);
}

/* A crew's loads would queue behind those of a tile on its SM, whose fences also empty the cache of its
 * weights. So the team beside it rests, unless that would leave other work less than half of the card. */
WORKER_FUNCTION bool claim_must_rest(void)
{
    return team_is_beside_crew() && 2 * load_relaxed(&worker_setup.state->booked) <=
                                        WORKER_SEATS(worker_setup.teams, worker_setup.express_teams);
}

/* Takes note of what a claim returned. True if that is a tile. */
WORKER_FUNCTION bool claim_take(struct team *team, uint32_t index, uint64_t unclaimed)
{
    if (unclaimed == 1)
        xor_relaxed(&worker_setup.state->open[index / 64], slot_bit(index));
    if ((int64_t)unclaimed <= 0)
        return false;
    team->bulk.left = unclaimed;
    team->bulk.held++;
    return true;
}

/* Waits for a tile and returns its slot, or CLAIM_LEAVE or CLAIM_MUSTER. A mustering slot is open but has no
 * tile. */
WORKER_FUNCTION int32_t claim_any(struct team *team, uint32_t serial)
{
    team->bulk.held = 0;
    for (uint32_t passes = 0;; passes += passes <= BULK_HOT_PASSES) {
        uint32_t ticket = bulk_ticket();
        uint64_t open[WORKER_SLOT_WORDS];
        if (!claim_look(open, serial))
            return CLAIM_LEAVE;
        if (!(open[0] | open[1] | open[2]) || claim_must_rest()) {
            if (passes == BULK_HOT_PASSES)
                team_mark(team, 0);
            bulk_idle(ticket, passes);
            continue;
        }
        team->bulk.alone = claim_count(open) == 1;
        uint64_t muster =
            !team->bulk.alone && muster_admits(team) ? load_relaxed(&worker_setup.state->muster) : 0;
        uint32_t index = claim_pick(team, open);
        if (muster_is_open(muster))
            return CLAIM_MUSTER;
        if (claim_take(team, index, subtract_acquire(&worker_setup.state->slots[index].unclaimed, 1)))
            return (int32_t)index;
        if (team->bulk.alone && muster_is_open(load_relaxed(&worker_setup.state->muster)))
            return CLAIM_MUSTER;
        bulk_idle(ticket, 0);
    }
}

/* Takes whatever tiles are unclaimed, so that they never run, and returns how many. */
WORKER_FUNCTION uint64_t claim_rest(uint32_t index)
{
    int64_t unclaimed = (int64_t)exchange_relaxed(&worker_setup.state->slots[index].unclaimed, 0);
    if (unclaimed <= 0)
        return 0;
    xor_relaxed(&worker_setup.state->open[index / 64], slot_bit(index));
    return (uint64_t)unclaimed;
}

#endif
