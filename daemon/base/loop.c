/* Paces the loop, and runs what was put off. Loop thread. */
#include "daemon/base/loop.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "daemon/base/config.h"

/* After handing out work the loop spins this many times spin_us. Then it naps for a 64th of the time that the
 * work has taken, which bounds what a late look adds. libuv's timers are too coarse for that. */
#define WORK_SPINS 10
#define NAP_SHARE 64
#define NAP_MIN_NS UINT64_C(20000)
#define NAP_MAX_NS (2 * MS_NS)
/* The longest that the loop makes pass after pass without asking the kernel about its other descriptors. */
#define STAY_NS UINT64_C(16000)
/* Pieces of work in one pass. Each takes a microsecond or two. */
#define PASS_BUDGET 4096

struct alarm {
    uv_timer_t timer;
    void (*ring)(void *context);
};

uv_loop_t loop;
uint64_t loop_now_ns;

static enum loop_load (*run_pass)(void);
static bool (*may_stay)(void);
static uv_prepare_t before_sleep;
static uv_idle_t spinner;
static uv_poll_t nap_poll, interrupt_poll;
/* Not a uv_async_t, whose loop spins for as long as a sender is off its core. */
static int nap_fd, interrupt_fd;
static bool may_spin, interrupted;
static uint64_t heard_ns, expected_ns, nap_end_ns;
static TAILQ_HEAD(, later) laters = TAILQ_HEAD_INITIALIZER(laters);
static size_t offloads, budget = PASS_BUDGET;

static void on_spin(uv_idle_t *handle)
{
    (void)handle;
}

static void on_nap_end(uv_poll_t *handle, int status, int events)
{
    (void)handle, (void)status, (void)events;
    uint64_t expiries;
    if (read(nap_fd, &expiries, sizeof expiries) > 0)
        nap_end_ns = 0;
}

static void on_interrupt(uv_poll_t *handle, int status, int events)
{
    (void)handle, (void)status, (void)events;
    eventfd_read(interrupt_fd, &(eventfd_t){0});
    (void)__atomic_exchange_n(&interrupted, false, __ATOMIC_ACQ_REL);
}

static void nap(void)
{
    uint64_t nap_ns = (loop_now_ns - expected_ns) / NAP_SHARE;
    nap_ns = may_spin ? MIN(MAX(nap_ns, NAP_MIN_NS), NAP_MAX_NS) : NAP_MAX_NS;
    if (nap_end_ns && nap_end_ns <= loop_now_ns + nap_ns)
        return;
    nap_end_ns = loop_now_ns + nap_ns;
    timerfd_settime(nap_fd, 0, &(struct itimerspec){.it_value.tv_nsec = (long)nap_ns}, NULL);
}

static bool is_worth_spinning(enum loop_load load)
{
    uint64_t spin_ns = may_spin ? (uint64_t)config.spin_us * 1000 : 0;
    return load == LOOP_WORKING || later_any() || loop_now_ns - heard_ns < spin_ns ||
           (load == LOOP_WAITING && loop_now_ns - expected_ns < WORK_SPINS * spin_ns);
}

static void on_before_sleep(uv_prepare_t *handle)
{
    (void)handle;
    uint64_t start_ns = uv_hrtime();
    loop_now_ns = start_ns;
    budget = PASS_BUDGET;
    enum loop_load load = run_pass();
    for (; may_spin && loop_now_ns - start_ns < STAY_NS && is_worth_spinning(load) && may_stay();
         load = run_pass())
        loop_now_ns = uv_hrtime();
    if (is_worth_spinning(load)) {
        uv_idle_start(&spinner, on_spin);
        return;
    }
    uv_idle_stop(&spinner);
    if (load == LOOP_WAITING)
        nap();
}

int loop_init(enum loop_load (*pass)(void), bool (*stay)(void), struct error *error)
{
    may_stay = stay;
    run_pass = pass;
    loop_now_ns = uv_hrtime();
    nap_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    interrupt_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    int status = nap_fd < 0 || interrupt_fd < 0 ? -errno : uv_loop_init(&loop);
    if (status == 0)
        status = uv_poll_init(&loop, &interrupt_poll, interrupt_fd);
    if (status == 0)
        status = uv_poll_init(&loop, &nap_poll, nap_fd);
    if (status != 0)
        return error_set(error, ERROR_IO, "cannot make the event loop: %s", strerror(-status));
    uv_poll_start(&nap_poll, UV_READABLE, on_nap_end);
    uv_poll_start(&interrupt_poll, UV_READABLE, on_interrupt);
    uv_idle_init(&loop, &spinner);
    uv_prepare_init(&loop, &before_sleep);
    uv_prepare_start(&before_sleep, on_before_sleep);
    return 0;
}

void loop_allow_spinning(void)
{
    may_spin = true;
}

void loop_heard(void)
{
    heard_ns = loop_now_ns = uv_hrtime();
}

void loop_answered(void)
{
    heard_ns = loop_now_ns;
}

void loop_expect(void)
{
    expected_ns = loop_now_ns;
}

void loop_interrupt(void)
{
    if (!__atomic_exchange_n(&interrupted, true, __ATOMIC_ACQ_REL))
        eventfd_write(interrupt_fd, 1);
}

void later_schedule(struct later *later)
{
    if (!later->scheduled)
        TAILQ_INSERT_TAIL(&laters, later, link);
    later->scheduled = true;
}

void later_cancel(struct later *later)
{
    if (later->scheduled)
        TAILQ_REMOVE(&laters, later, link);
    later->scheduled = false;
}

bool later_any(void)
{
    return !TAILQ_EMPTY(&laters);
}

bool loop_spend(void)
{
    return budget && budget--;
}

void loop_spend_freely(void)
{
    budget = SIZE_MAX;
}

void later_drain(void)
{
    for (struct later *later; (later = TAILQ_FIRST(&laters)) && loop_spend();) {
        later_cancel(later);
        later->run(later);
    }
}

static void on_alarm_closed(uv_handle_t *handle)
{
    free(handle);
}

static void on_alarm(uv_timer_t *timer)
{
    uv_close((uv_handle_t *)timer, on_alarm_closed);
    loop_now_ns = uv_hrtime();
    CONTAINER(timer, struct alarm, timer)->ring(timer->data);
}

struct alarm *alarm_start(uint64_t delay_ms, void (*ring)(void *context), void *context)
{
    struct alarm *alarm = malloc(sizeof *alarm);
    if (!alarm)
        return NULL;
    uv_timer_init(&loop, &alarm->timer);
    alarm->timer.data = context;
    alarm->ring = ring;
    /* The loop's clock is cut to whole milliseconds, and an alarm must not ring early. */
    uv_update_time(&loop);
    uv_timer_start(&alarm->timer, on_alarm, delay_ms + 1, 0);
    return alarm;
}

void alarm_cancel(struct alarm **alarm)
{
    if (*alarm)
        uv_close((uv_handle_t *)&(*alarm)->timer, on_alarm_closed);
    *alarm = NULL;
}

static void on_offload(uv_work_t *request)
{
    struct offload *offload = CONTAINER(request, struct offload, request);
    offload->work(offload);
}

static void on_offload_done(uv_work_t *request, int status)
{
    (void)status;
    struct offload *offload = CONTAINER(request, struct offload, request);
    offloads--;
    loop_now_ns = uv_hrtime();
    offload->done(offload);
}

void offload_start(struct offload *offload, void (*work)(struct offload *), void (*done)(struct offload *))
{
    offload->work = work;
    offload->done = done;
    offloads++;
    uv_queue_work(&loop, &offload->request, on_offload, on_offload_done);
}

size_t offload_count(void)
{
    return offloads;
}
