/* Runs the worker on CPU threads, and puts idle teams to sleep. Worker threads, but for express_wake. */
#include "kernels/host.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "kernels/worker.h"

/* A lane's client rings no bell, so a team with lanes only naps, for longer the longer it has been idle. */
#define NAP_STEP_NS 10000L
#define NAP_MAX_STEPS 100

struct bell {
    ALIGNED(128) uint32_t rings;
    uint32_t sleepers;
};

struct worker_setup worker_setup;
void (*worker_notify)(void);

static struct bell express_bell, bulk_bell;

static void bell_ring(struct bell *bell, int teams)
{
    __atomic_fetch_add(&bell->rings, 1, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&bell->sleepers, __ATOMIC_SEQ_CST))
        syscall(SYS_futex, &bell->rings, FUTEX_WAKE_PRIVATE, teams, NULL, NULL, 0);
}

static void bell_wait(struct bell *bell, uint32_t ticket, const struct timespec *limit)
{
    __atomic_fetch_add(&bell->sleepers, 1, __ATOMIC_SEQ_CST);
    syscall(SYS_futex, &bell->rings, FUTEX_WAIT_PRIVATE, ticket, limit, NULL, 0);
    __atomic_fetch_sub(&bell->sleepers, 1, __ATOMIC_RELAXED);
}

void express_wake(void)
{
    bell_ring(&express_bell, INT_MAX);
}

uint32_t express_ticket(void)
{
    return __atomic_load_n(&express_bell.rings, __ATOMIC_ACQUIRE);
}

void express_idle(const struct team *team, uint32_t ticket, uint32_t passes)
{
    if (passes < HOST_EXPRESS_YIELDS) {
        sched_yield();
        return;
    }
    long steps = passes - HOST_EXPRESS_YIELDS + 1;
    struct timespec nap = {0, NAP_STEP_NS * (steps < NAP_MAX_STEPS ? steps : NAP_MAX_STEPS)};
    bell_wait(&express_bell, ticket, team->express.lane_count ? &nap : NULL);
}

uint32_t bulk_ticket(void)
{
    return __atomic_load_n(&bulk_bell.rings, __ATOMIC_ACQUIRE);
}

void bulk_idle(uint32_t ticket, uint32_t passes)
{
    if (passes < HOST_BULK_YIELDS)
        sched_yield();
    else
        bell_wait(&bulk_bell, ticket, NULL);
}

void bulk_wake(uint64_t tiles)
{
    bell_ring(&bulk_bell, tiles < INT_MAX ? (int)tiles : INT_MAX);
}

void loop_wake(void)
{
    worker_notify();
}

void worker_run_team(uint32_t number, uint32_t serial)
{
    ALIGNED(16) unsigned char shared[OP_TEAM_BYTES];
    worker_main(shared, number, serial);
    team_self()->tile.shared = NULL;
}

uint64_t worker_clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}
