/* The cpu back end: the worker's teams as threads, and host memory as the card's. Threads as in backend.h. */
#include "daemon/device/backend.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/base/config.h"
#include "daemon/base/loop.h"
#include "daemon/device/cpu/parts.h"
#include "kernels/host.h"

static struct worker_state state;
static struct worker_mapped mapped;
static pthread_t threads[WORKER_MAX_TEAMS];
static uint32_t numbers[WORKER_MAX_TEAMS];
static uint32_t launch_serial, started, running;

static void *to_pointer(uint64_t address)
{
    return (
        void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr): this card's addresses are pointers */
}

static int cpu_open(struct card *opened, struct error *error)
{
    (void)error;
    cpu_set_t cores;
    int64_t bulk_teams = config.cpu_threads;
    if (!bulk_teams)
        bulk_teams = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
    *opened = (struct card){
        .express_teams = 1,
        .teams = (uint32_t)MIN(1 + bulk_teams, WORKER_MAX_TEAMS),
        .crew_teams = 1,
        .crew_bytes = CREW_HOST_BYTES,
        .tagged = config.handoff == CONFIG_HANDOFF_TAGGED,
        .is_shared = true, /* so that crews hold their weights in the tests that need no card */
        .total_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE),
        .mapped = &mapped,
    };
    snprintf(opened->device, sizeof opened->device, "CPU, %u thread%s", opened->teams - 1,
             opened->teams > 2 ? "s" : "");
    worker_setup = (struct worker_setup){.state = &state,
                                         .mapped = &mapped,
                                         .express_teams = 1,
                                         .teams = opened->teams,
                                         .tagged = opened->tagged};
    worker_notify = loop_interrupt;
    crash_watch();
    return 0;
}

static void *run_team(void *number)
{
    uint32_t team = *(const uint32_t *)number;
    char stack[CRASH_STACK_BYTES];
    crash_enter_team((int)team, stack);
    worker_run_team(team, launch_serial);
    crash_leave_team();
    __atomic_fetch_sub(&running, 1, __ATOMIC_RELEASE);
    loop_interrupt();
    return NULL;
}

static int cpu_launch(uint32_t serial, struct error *error)
{
    launch_serial = serial;
    __atomic_store_n(&running, card.teams, __ATOMIC_RELAXED);
    for (started = 0; started < card.teams; started++) {
        numbers[started] = started;
        int status = pthread_create(&threads[started], NULL, run_team, &numbers[started]);
        if (status != 0)
            return error_set(error, ERROR_DEVICE_FAULT, "cannot start a worker thread: %s", strerror(status));
    }
    return 0;
}

static int cpu_has_left(int *team, struct error *error)
{
    if (crash_find(team, error))
        return -1;
    if (__atomic_load_n(&running, __ATOMIC_ACQUIRE))
        return 0;
    while (started)
        pthread_join(threads[--started], NULL);
    return 1;
}

static uint64_t cpu_allocate(uint64_t size_bytes, bool *zeroed)
{
    void *memory = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *zeroed = true;
    return memory == MAP_FAILED ? 0 : (uintptr_t)memory;
}

static void cpu_release(uint64_t address, uint64_t size_bytes)
{
    munmap(to_pointer(address), size_bytes);
}

static void cpu_discard(uint64_t address, uint64_t size_bytes)
{
    madvise(to_pointer(address), size_bytes, MADV_DONTNEED);
}

static int cpu_pin(void *host, uint64_t size_bytes, uint64_t *address, struct error *error)
{
    (void)size_bytes, (void)error;
    *address = (uintptr_t)host;
    return 0;
}

static int cpu_copy_start(enum channel channel, int ticket, uint64_t address, void *host, size_t size_bytes,
                          bool up, struct error *error)
{
    (void)channel, (void)ticket, (void)error;
    memcpy(up ? to_pointer(address) : host, up ? host : to_pointer(address), size_bytes);
    return 0;
}

static int cpu_copy_is_done(enum channel channel, int ticket, struct error *error)
{
    (void)channel, (void)ticket, (void)error;
    return 1;
}

const struct backend backend_cpu = {
    .name = "cpu",
    .page_bytes = 4096,
    .open = cpu_open,
    .link = cpu_link,
    .install = cpu_install,
    .launch = cpu_launch,
    .has_left = cpu_has_left,
    .ordered = express_wake,
    .allocate = cpu_allocate,
    .release = cpu_release,
    .pin = cpu_pin,
    .discard = cpu_discard,
    .copy_start = cpu_copy_start,
    .copy_is_done = cpu_copy_is_done,
};
