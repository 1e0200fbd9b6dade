/* Launches, parks and watches the worker. Loop thread, but for the work of off-card calls. */
#include "daemon/device/residence.h"

#include <inttypes.h>
#include <pthread.h>
#include <string.h>

#include "daemon/base/config.h"
#include "daemon/base/stats.h"
#include "daemon/device/backend.h"
#include "daemon/device/ring.h"

#define TICK_MS 50
/* How long the worker stays at a stretch on a card that drives a display. */
#define WATCHDOG_STAY_MS 500

static enum { OFF, RESIDENT, LEAVING, ON_ERRAND, FAULTED } place;
static struct residence_hooks hooks;
static bool wanted, parked = true, ended;
static uint32_t serial;
static uint64_t active_ns, launched_ns;
static uv_timer_t ticker;
static struct order leaves[WORKER_MAX_EXPRESS], ping;

STAILQ_HEAD(off_card_calls, off_card_call);
static struct off_card_calls waiting = STAILQ_HEAD_INITIALIZER(waiting),
                             running = STAILQ_HEAD_INITIALIZER(running);
static pthread_t off_card_call_thread;
static bool off_card_calls_threaded, off_card_calls_done;

/* Time is counted in ticks, so that a daemon that was stopped or starved does not take itself for hung. */
static uint64_t tick_ms, silent_ms, stuck_ms[WORKER_MAX_TEAMS];
static uint32_t beats[WORKER_MAX_TEAMS], beats_before[WORKER_MAX_TEAMS];

/* The op that the team was running; with no team, the loaded ops that any was, or else the built-in ones. */
static void find_blame(int team, struct blame *blame)
{
    bool marked[WORKER_MAX_OPS] = {0};
    int first = 0;
    for (uint32_t i = 0; i < card.teams; i++) {
        int op = (int)__atomic_load_n(&card.mapped->marks[i], __ATOMIC_RELAXED) - 1;
        if (op < 0 || op >= WORKER_MAX_OPS || (team >= 0 && team != (int)i))
            continue;
        marked[op] = true;
        if (op >= (int)builtin_count())
            first = (int)builtin_count();
    }
    blame->count = 0;
    for (int op = first; op < WORKER_MAX_OPS; op++)
        if (marked[op])
            blame->ops[blame->count++] = op;
}

static void fault(const char *cause, int team)
{
    struct blame blame;
    if (place == FAULTED)
        return;
    place = FAULTED;
    uv_timer_stop(&ticker);
    find_blame(team, &blame);
    hooks.fault(cause, &blame);
}

void residence_fault(const struct error *error)
{
    fault(error->text, -1);
}

static void leave(void)
{
    place = LEAVING;
    for (uint32_t team = 0; team < card.express_teams; team++) {
        leaves[team] = (struct order){.kind = ORDER_LEAVE, .serial = serial};
        ring_send(team, &leaves[team]);
    }
}

static void on_ping_answered(struct order *order, uint32_t value)
{
    (void)order, (void)value;
    for (uint32_t team = 0; team < card.teams; team++) {
        stuck_ms[team] =
            beats[team] % 2 && beats[team] == beats_before[team] ? stuck_ms[team] + silent_ms : 0;
        beats_before[team] = beats[team];
    }
    silent_ms = 0;
}

/* Under MPS a launch waits for whole SMs, however long other programs' blocks keep them. */
static bool may_await_sms(void)
{
    for (uint32_t i = 0; card.is_under_mps && i < card.teams; i++)
        if (__atomic_load_n(&card.mapped->marks[i], __ATOMIC_RELAXED))
            return false;
    return card.is_under_mps;
}

static void watch_tiles(void)
{
    struct error error;
    int team = -1;
    silent_ms = may_await_sms() ? 0 : silent_ms + tick_ms;
    uint64_t longest_ms = silent_ms;
    for (uint32_t i = 0; i < card.teams; i++) {
        if (stuck_ms[i] > longest_ms) {
            longest_ms = stuck_ms[i];
            team = (int)i;
        }
    }
    if (config.tile_timeout_ms != CONFIG_NEVER && longest_ms > (uint64_t)config.tile_timeout_ms + tick_ms) {
        error_set(&error, ERROR_DEVICE_FAULT, "a tile ran for longer than tile_timeout_ms (%" PRId64 ")",
                  config.tile_timeout_ms);
        fault(error.text, team < 0 && place == RESIDENT ? (int)RING_CONTROL : team);
    } else if (place == RESIDENT && !ping.unanswered) {
        ping = (struct order){
            .kind = ORDER_PING, .answer = beats, .answer_bytes = sizeof beats, .answered = on_ping_answered};
        ring_send(RING_CONTROL, &ping);
    }
}

/* Whether the worker has returned. Takes care of a fault. */
static bool has_left(void)
{
    struct error error;
    int team = -1, status = backend->has_left(&team, &error);
    if (status < 0)
        fault(error.text, team);
    else if (status > 0 && place == RESIDENT)
        fault("the worker returned unasked", -1);
    return status > 0 && place == LEAVING;
}

static void on_tick(uv_timer_t *timer)
{
    (void)timer;
    loop_now_ns = uv_hrtime();
    if (place == RESIDENT)
        has_left();
    if (place == RESIDENT || place == LEAVING)
        watch_tiles();
    if (hooks.is_active())
        active_ns = loop_now_ns;
    if (place != RESIDENT)
        return;
    if (config.idle_park_ms != CONFIG_NEVER &&
        loop_now_ns > active_ns + (uint64_t)config.idle_park_ms * MS_NS) {
        parked = true;
        wanted = false;
        stats.counters.parks++;
        hooks.set_parked(true);
        leave();
    } else if (card.has_watchdog && loop_now_ns - launched_ns > WATCHDOG_STAY_MS * MS_NS) {
        leave();
    }
}

static void start_ticking(void)
{
    tick_ms =
        config.idle_park_ms == CONFIG_NEVER ? TICK_MS : (uint64_t)MIN(1 + config.idle_park_ms / 4, TICK_MS);
    uv_timer_start(&ticker, on_tick, tick_ms, tick_ms);
}

static void *run_off_card_calls(void *unused)
{
    for (struct off_card_call *off_card_call = STAILQ_FIRST(&running); off_card_call;
         off_card_call = STAILQ_NEXT(off_card_call, link))
        off_card_call->work(off_card_call);
    __atomic_store_n(&off_card_calls_done, true, __ATOMIC_RELEASE);
    loop_interrupt();
    return unused;
}

static void launch(void)
{
    struct error error;
    if (parked) {
        stats.counters.wakes++;
        hooks.set_parked(false);
    }
    parked = false;
    place = RESIDENT;
    launched_ns = loop_now_ns;
    silent_ms = 0;
    memset(stuck_ms, 0, sizeof stuck_ms);
    start_ticking();
    loop_expect();
    if (backend->launch(++serial, &error) != 0)
        fault(error.text, -1);
}

/* With the worker off the card. Requests that come during off-card calls wait for one launch, so that work
 * goes on.
 */
static void go_on(bool after_off_card_calls)
{
    place = OFF;
    bool launches = wanted && !ended;
    if (!STAILQ_EMPTY(&waiting) && !(after_off_card_calls && launches)) {
        STAILQ_CONCAT(&running, &waiting);
        place = ON_ERRAND;
        off_card_calls_done = false;
        off_card_calls_threaded = pthread_create(&off_card_call_thread, NULL, run_off_card_calls, NULL) == 0;
        if (!off_card_calls_threaded)
            run_off_card_calls(NULL);
    } else if (launches) {
        launch();
        if (place == RESIDENT && !STAILQ_EMPTY(&waiting))
            leave();
    } else {
        uv_timer_stop(&ticker);
        if (!ended)
            hooks.rest();
    }
}

void residence_init(const struct residence_hooks *given)
{
    hooks = *given;
    uv_timer_init(&loop, &ticker);
}

void residence_reload(void)
{
    if (place == RESIDENT)
        start_ticking();
    if (config.idle_park_ms == CONFIG_NEVER)
        residence_need();
}

void residence_need(void)
{
    active_ns = loop_now_ns;
    wanted = true;
    if (place == OFF)
        go_on(false);
}

void residence_call(struct off_card_call *off_card_call, void (*work)(struct off_card_call *),
                    void (*done)(struct off_card_call *))
{
    off_card_call->work = work;
    off_card_call->done = done;
    STAILQ_INSERT_TAIL(&waiting, off_card_call, link);
    if (place == OFF)
        go_on(false);
    else if (place == RESIDENT)
        leave();
}

void residence_memory_mapped(void)
{
    if (config.relaunch == CONFIG_RELAUNCH_ON_MAPPING && place == RESIDENT)
        leave();
}

void residence_end(void)
{
    ended = true;
    if (place == RESIDENT)
        leave();
}

void residence_poll(void)
{
    if (place == RESIDENT && !backend->copies_run_apart) /* costs nothing there, and finds a crash at once */
        has_left();
    if (place == LEAVING && has_left()) {
        bool answered = true;
        for (uint32_t team = 0; team < card.express_teams; team++)
            answered &= !leaves[team].unanswered;
        if (!answered)
            return;
        if (parked && hooks.was_called()) {
            active_ns = loop_now_ns;
            wanted = true;
        }
        go_on(false);
    }
    if (place == ON_ERRAND && __atomic_load_n(&off_card_calls_done, __ATOMIC_ACQUIRE)) {
        if (off_card_calls_threaded)
            pthread_join(off_card_call_thread, NULL);
        for (struct off_card_call *off_card_call; (off_card_call = STAILQ_FIRST(&running));) {
            STAILQ_REMOVE_HEAD(&running, link);
            off_card_call->done(off_card_call);
        }
        if (place == ON_ERRAND)
            go_on(true);
    }
}

bool residence_is_moving(void)
{
    return place == LEAVING || place == ON_ERRAND;
}

bool residence_is_parked(void)
{
    return parked && place != LEAVING;
}

bool residence_is_healthy(void)
{
    return place != FAULTED && silent_ms < 100 * (uint64_t)TICK_MS;
}

bool residence_has_faulted(void)
{
    return place == FAULTED;
}
