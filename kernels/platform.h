/* All that differs between a team on a card and a thread on a CPU, apart from memory order. */
#ifndef KERNELS_PLATFORM_H
#define KERNELS_PLATFORM_H

#include <stdbool.h>

#include "kernels/layout.h"
#include "kernels/order.h"

#ifdef __CUDACC__

/* What runs between two tiles is a call of its own. Inlined, its constants are computed ahead and spilled
 * around each tile, and on an H100 a dozen spills a tile cost a fifth of the bandwidth. */
#define WORKER_STAGE OP_CONVENTION extern "C" __device__ __noinline__

#define TEAM_WIDTH OP_CARD_WIDTH
#define TEAM_NO_UNROLL _Pragma("unroll 1")
/* A pass is one read across the bus, about 1.3 us on an H100. So a lane that is called at 30 Hz stays hot. */
#define EXPRESS_HOT_PASSES 32768u
#define EXPRESS_REST_PASSES 255u
/* No call can follow its lane's last answer sooner, and a poll that just misses one delays it by a pass. On
 * an H100 this pause gives a caller who never waits a third more calls. */
#define EXPRESS_TURN_CYCLES 800u
#define BULK_HOT_PASSES 2048u
#define BULK_PROGRESS_TILES 256u
/* About 100 us, 40 ms and a second on an H100. The middle one outlasts the pause of a loop at 50 Hz. */
#define MUSTER_PASSES 256u
#define CREW_IDLE_PASSES 32768u
#define CREW_MOST_IDLE_PASSES (1u << 19)

extern "C" {
__constant__ struct worker_setup worker_setup;
}

#define count_bits(bits) __popcll(bits)
#define lowest_bit(bits) (__ffsll((long long)(bits)) - 1)

/* Read anew at each use. Kept in a register it would be spilled around every tile, like all that derives from
 * it. */
WORKER_FUNCTION uint32_t block_thread(void)
{
    uint32_t thread;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
    return thread;
}

WORKER_FUNCTION uint32_t team_thread(void)
{
    return block_thread() % TEAM_WIDTH;
}

extern __shared__ struct word block_memory[];

WORKER_FUNCTION struct team *team_self(void)
{
    return (struct team *)((char *)block_memory + OP_CARD_TEAMS * OP_TEAM_BYTES) +
           block_thread() / TEAM_WIDTH;
}

/* Hides from ptxas how a team's address came about, so that it keeps the address and not its parts. */
WORKER_FUNCTION struct team *team_opaque(struct team *team)
{
    return (struct team *)__cvta_shared_to_generic(
        __shfl_sync(~0u, (uint32_t)__cvta_generic_to_shared(team), 0));
}

/* The same number, behind a tile. What is derived from it is derived anew, and so not spilled around the
 * tile. */
WORKER_FUNCTION uint32_t team_hide(uint32_t number)
{
    asm volatile("" : "+r"(number));
    return number;
}

WORKER_FUNCTION struct team *team_again(struct team *team)
{
    return (struct team *)__cvta_shared_to_generic(team_hide((uint32_t)__cvta_generic_to_shared(team)));
}

/* The block's first team's. It is all zeros behind a crew. */
WORKER_FUNCTION struct crew_member *crew_self(void)
{
    return (struct crew_member *)((char *)block_memory + WORKER_BLOCK_BYTES);
}

/* Whether the other team on this SM serves in a crew. */
WORKER_FUNCTION bool team_is_beside_crew(void)
{
    return *(volatile uint32_t *)&crew_self()->members;
}

WORKER_FUNCTION void team_sync(void)
{
    asm volatile("barrier.sync %0, %1;" ::"r"(1 + block_thread() / TEAM_WIDTH), "n"(TEAM_WIDTH) : "memory");
}

/* A barrier too. */
WORKER_FUNCTION bool team_any(bool mine)
{
    uint32_t any;
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %1, 0; barrier.red.or.pred p, %2, %3, p; selp.u32 %0, 1, 0, p; }"
        : "=r"(any)
        : "r"((uint32_t)mine), "r"(1 + block_thread() / TEAM_WIDTH), "n"(TEAM_WIDTH)
        : "memory");
    return any;
}

WORKER_FUNCTION void team_lower(int32_t *at, int32_t value)
{
    atomicMin(at, value);
}

WORKER_FUNCTION void team_pause(uint32_t cycles)
{
    for (uint32_t start = (uint32_t)clock(); (uint32_t)clock() - start < cycles;)
        continue;
}

/* Some cards' clocks step by a microsecond, which evens out over many calls. */
WORKER_FUNCTION uint64_t worker_clock_ns(void)
{
    uint64_t now_ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now_ns));
    return now_ns;
}

/* Nothing sleeps on a card, so nothing needs waking. Idle teams only poll less often. */
#define express_ticket() 0u
#define bulk_ticket() 0u
#define bulk_wake(tiles) ((void)0)
#define loop_wake() ((void)0)

WORKER_FUNCTION void express_idle(const struct team *team, uint32_t, uint32_t passes)
{
    /* Polls compete with copies for the bus, so more idle lanes are each polled less often. */
    if (passes >= EXPRESS_HOT_PASSES)
        __nanosleep(1000 + 1000 * team->express.lane_count);
}

WORKER_FUNCTION void bulk_idle(uint32_t, uint32_t passes)
{
    if (passes >= BULK_HOT_PASSES)
        __nanosleep(200);
}

WORKER_FUNCTION void crew_pause(uint32_t time_ns)
{
    if (time_ns)
        __nanosleep(time_ns);
}

/* The captain's, between two polls of its lane. */
#define crew_rest(passes) crew_pause((passes) < CREW_IDLE_PASSES ? 0 : 1000)

#else

#include "kernels/host.h"

#define WORKER_STAGE static
#define TEAM_NO_UNROLL
#define EXPRESS_HOT_PASSES HOST_EXPRESS_YIELDS
#define EXPRESS_REST_PASSES 4u
#define EXPRESS_TURN_CYCLES 0u
#define BULK_HOT_PASSES HOST_BULK_YIELDS
#define BULK_PROGRESS_TILES 4u
#define MUSTER_PASSES 2048u
#define CREW_IDLE_PASSES 64u
#define CREW_MOST_IDLE_PASSES 2048u

static _Thread_local struct team own_team;
static _Thread_local ALIGNED(16) unsigned char own_crew_memory[CREW_HOST_BYTES];

#define count_bits(bits) __builtin_popcountll(bits)
#define lowest_bit(bits) __builtin_ctzll(bits)
#define team_self() (&own_team)
#define team_pause(cycles) ((void)(cycles))
#define team_opaque(team) (team)
#define team_hide(number) (number)
#define team_again(team) (team)
#define team_is_beside_crew() false
#define crew_pause(time_ns) ((void)(time_ns), bulk_idle(0, 0))
#define crew_rest(passes) express_idle(team_self(), express_ticket(), 0)

WORKER_FUNCTION struct crew_member *crew_self(void)
{
    return (struct crew_member *)own_crew_memory;
}

/* A team of one thread, unless tests/fibres/worker.c has brought one of many. */
#ifndef WORKER_FIBRES
#define TEAM_WIDTH 1u
#define team_thread() 0u
#define team_sync() __asm__ volatile("" ::: "memory")

WORKER_FUNCTION bool team_any(bool mine)
{
    team_sync();
    return mine;
}
#endif

WORKER_FUNCTION void team_lower(int32_t *at, int32_t value)
{
    if (value < *at)
        *at = value;
}

#endif

/* NOLINTBEGIN(bugprone-macro-parentheses): `i` is declared here */
/* Most such loops make one turn, and unrolled they would be longer before it. */
#define TEAM_EACH(i, count) TEAM_NO_UNROLL for (uint32_t i = team_thread(); i < (count); i += TEAM_WIDTH)

/* The same from thread `first` on. */
#define TEAM_EACH_FROM(i, count, first)                                                                      \
    TEAM_NO_UNROLL for (uint32_t i = (team_thread() - (first)) % TEAM_WIDTH; i < (count); i += TEAM_WIDTH)

/* From the middle of the team, so that a short one leaves the leader's warp free for the leader. */
#define TEAM_EACH_ASIDE(i, count) TEAM_EACH_FROM (i, count, TEAM_WIDTH / 2)

/* The staff are the first four warps, one on each of an SM's schedulers. Only they may run this loop, which
 * starts in the fourth. */
#define TEAM_STAFF (TEAM_WIDTH < 128u ? TEAM_WIDTH : 128u)
#define TEAM_STAFF_EACH(i, thread, count)                                                                    \
    TEAM_NO_UNROLL for (uint32_t i = ((thread) + 32) % TEAM_STAFF; i < (count); i += TEAM_STAFF)
/* NOLINTEND(bugprone-macro-parentheses) */

#define TEAM_LEADER (team_thread() == 0)
/* These keep the books meanwhile, each in a warp that small ops leave idle. */
#define TEAM_CLERK (team_thread() == TEAM_WIDTH - 1)
#define TEAM_SECOND_CLERK (team_thread() == TEAM_WIDTH * 7 / 8)
#define TEAM_THIRD_CLERK (team_thread() == TEAM_WIDTH * 13 / 16)
#define TEAM_FOURTH_CLERK (team_thread() == TEAM_WIDTH * 3 / 4)
#define TEAM_AMONG_CLERKS (team_thread() >= TEAM_WIDTH * 3 / 4)

#endif
