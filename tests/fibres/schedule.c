/* Runs each fibre of a team from one barrier to the next, in shuffled order. Worker threads.
 *
 * GPUCOMM_FIBRES_SEED seeds the shuffle; requests still come when they do, so no run repeats exactly.
 * GPUCOMM_FIBRES_SKIP names a function whose team_sync and op_sync do nothing, and GPUCOMM_FIBRES_LIST logs
 * each function with such a barrier when it is first reached. */
#undef _FORTIFY_SOURCE /* which refuses a jump to another stack */
#include "tests/fibres/schedule.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "kernels/layout.h"

#define MAX_LISTED 256

enum stop { STOP_SYNC, STOP_ANY, STOP_END, STOPS };

/* ucontext only starts a fibre, since its every switch is a system call. */
struct schedule {
    jmp_buf home, places[FIBRE_WIDTH];
    uint16_t order[FIBRE_WIDTH];
    uint32_t turn;           /* the running fibre's, in `order` */
    uint32_t stopped[STOPS]; /* how many wait at each kind of stop */
    uint64_t phase, random, exchange[FIBRE_WIDTH + 1];
    bool votes, outcome;
    void (*body)(void), (*deferred)(void);
    const char *skipped;
    bool lists;
    uint32_t listed_count;
    const char *listed[MAX_LISTED];
};

static _Thread_local struct schedule *own;
/* Kept from launch to launch. */
static char *stacks[WORKER_MAX_TEAMS];

/* The cpu back end reports this as a fault. */
static _Noreturn void give_up(const char *reason)
{
    fprintf(stderr, "fibres: %s\n", reason);
    abort();
}

static void run_deferred(void)
{
    if (own->deferred)
        own->deferred();
    own->deferred = NULL;
}

static void begin_phase(void)
{
    for (uint32_t i = FIBRE_WIDTH - 1; i > 0; i--) {
        own->random = own->random * 6364136223846793005u + 1442695040888963407u;
        uint64_t other = (own->random >> 32) * (i + 1) >> 32;
        uint16_t thread = own->order[other];
        own->order[other] = own->order[i];
        own->order[i] = thread;
    }
    memset(own->stopped, 0, sizeof own->stopped);
    own->outcome = own->votes;
    own->votes = false;
    own->turn = 0;
    own->phase++;
}

static void switch_from(uint16_t thread)
{
    if (!_setjmp(own->places[thread]))
        _longjmp(own->places[own->order[own->turn]], 1);
}

static void stop_at(enum stop stop)
{
    uint16_t thread = own->order[own->turn];
    own->stopped[stop]++;
    if (++own->turn == FIBRE_WIDTH) {
        if (own->stopped[stop] != FIBRE_WIDTH)
            give_up("the threads of a team are not at the same barrier");
        run_deferred();
        if (stop == STOP_END)
            _longjmp(own->home, 1);
        begin_phase();
    }
    switch_from(thread);
}

static void list_once(const char *function)
{
    for (uint32_t i = 0; i < own->listed_count; i++)
        if (own->listed[i] == function)
            return;
    if (own->listed_count < MAX_LISTED)
        own->listed[own->listed_count++] = function;
    fprintf(stderr, "fibres: barrier in %s\n", function);
}

void fibres_sync(const char *function)
{
    if (own->lists && own->turn == 0)
        list_once(function);
    if (!own->skipped || strcmp(function, own->skipped) != 0)
        stop_at(STOP_SYNC);
}

bool fibres_any(bool mine)
{
    own->votes |= mine;
    stop_at(STOP_ANY);
    return own->outcome;
}

void fibres_give_way(void)
{
    uint16_t thread = own->order[own->turn];
    memmove(own->order + own->turn, own->order + own->turn + 1,
            (FIBRE_WIDTH - 1 - own->turn) * sizeof thread);
    own->order[FIBRE_WIDTH - 1] = thread;
    switch_from(thread);
    run_deferred();
}

void fibres_defer(void (*action)(void))
{
    own->deferred = action;
}

uint64_t fibres_phase(void)
{
    return own->phase;
}

static void live(void)
{
    if (!_setjmp(own->places[fibre_self()->thread]))
        _longjmp(own->home, 1);
    own->body();
    stop_at(STOP_END);
}

/* The lowest page of each stack is a guard. */
static char *map_stacks(void)
{
    char *memory = mmap(NULL, (FIBRE_WIDTH + 1) * FIBRE_STACK_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        give_up("no memory for the stacks");
    memory += -(uintptr_t)memory % FIBRE_STACK_BYTES;
    for (size_t i = 0; i < FIBRE_WIDTH; i++)
        if (mprotect(memory + i * FIBRE_STACK_BYTES, (size_t)getpagesize(), PROT_NONE) != 0)
            give_up("cannot guard a stack");
    return memory;
}

/* Leaves the fibre waiting for its first turn. */
static void start_fibre(char *stack, int thread)
{
    struct fibre *fibre = fibre_of_stack(stack);
    *fibre = (struct fibre){.thread = thread, .sync = fibres_sync, .exchange = own->exchange};
    own->order[thread] = (uint16_t)thread;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = (size_t)((char *)fibre - stack)};
    context.uc_link = NULL;
    makecontext(&context, live, 0);
    if (!_setjmp(own->home))
        setcontext(&context);
}

void fibres_run(uint32_t number, uint32_t serial, void (*body)(void))
{
    const char *seed = getenv("GPUCOMM_FIBRES_SEED");
    struct schedule schedule = {
        .random = (seed ? strtoull(seed, NULL, 10) : 1) << 32 ^ (uint64_t)serial * WORKER_MAX_TEAMS ^ number,
        .body = body,
        .skipped = getenv("GPUCOMM_FIBRES_SKIP"),
        .lists = getenv("GPUCOMM_FIBRES_LIST") != NULL,
    };
    own = &schedule;
    if (!stacks[number])
        stacks[number] = map_stacks();
    for (int thread = 0; thread < FIBRE_WIDTH; thread++)
        start_fibre(stacks[number] + (size_t)thread * FIBRE_STACK_BYTES, thread);
    begin_phase();
    if (!_setjmp(own->home))
        _longjmp(own->places[own->order[0]], 1);
    own = NULL;
}
