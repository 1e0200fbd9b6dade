/* gpucommd: sets the process up, starts the engine, and serves until told to stop. Loop thread. */
#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/app/engine.h"
#include "daemon/app/record.h"
#include "daemon/app/recovery.h"
#include "daemon/app/service.h"
#include "daemon/app/stop.h"
#include "daemon/base/config.h"
#include "daemon/base/log.h"
#include "daemon/device/backend.h"
#include "daemon/device/residence.h"
#include "daemon/net/conn.h"
#include "daemon/ops/compile/compile.h"
#include "daemon/rpc/program.h"
#include "daemon/store/index_file.h"
#include "daemon/store/kept.h"
#include "daemon/store/program_file.h"
#include "daemon/store/state.h"

static int signal_fd;
static bool serving;

/* A profiler or sanitizer may have started threads before main, and those do not block the signals. */
static void pass_to_loop(int signal_number)
{
    /* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): a bare system call */
    tgkill(getpid(), getpid(), signal_number);
}

/* They stay blocked in every thread for good, and are read from a descriptor. So one that comes during a
 * start or an exec waits its turn. */
static void block_signals(sigset_t *signals)
{
    sigemptyset(signals);
    sigaddset(signals, SIGTERM);
    sigaddset(signals, SIGINT);
    sigaddset(signals, SIGHUP);
    sigprocmask(SIG_SETMASK, signals, NULL);
    for (int number = 1; number <= SIGTERM; number++)
        if (sigismember(signals, number))
            signal(number, pass_to_loop);
}

/* The CUDA runtime's exit handlers would wait for a worker that has hung. */
static _Noreturn void quit(int status)
{
    service_close();
    _exit(status);
}

static void prepare_process(void)
{
    struct rlimit files;
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    /* Messages come and go by the thousand, and must not each cost a system call and fresh pages. */
    mallopt(M_MMAP_THRESHOLD, (int)MIB(2));
    mallopt(M_TRIM_THRESHOLD, (int)MIB(8));
    /* Enough that a compiler and a save leave threads for allocating and pinning. */
    setenv("UV_THREADPOOL_SIZE", "8", 1);
}

static void reload(void)
{
    struct error error;
    service_reloading();
    if (config_reload(&error) == 0) {
        conn_reload();
        residence_reload();
        log_write(LOG_INFO, NULL, "reloaded the configuration");
    } else {
        log_write(LOG_ERR, NULL, "%s; the settings stay as they were", error.text);
    }
    service_ready();
}

/* Before anyone has been served there is nothing to finish or save. */
static void quit_if_told(void)
{
    sigset_t pending;
    if (sigpending(&pending) == 0 && (sigismember(&pending, SIGTERM) || sigismember(&pending, SIGINT))) {
        log_write(LOG_INFO, NULL, "stopping");
        quit(EXIT_SUCCESS);
    }
}

static void on_starting(uv_check_t *check)
{
    (void)check;
    quit_if_told();
}

static void on_signal(uv_poll_t *handle, int status, int events)
{
    (void)handle, (void)status, (void)events;
    struct signalfd_siginfo info;
    if (read(signal_fd, &info, sizeof info) != sizeof info)
        return;
    if (info.ssi_signo != SIGHUP)
        stop_cleanly();
    else if (!stop_has_begun())
        reload();
}

static int watch_signals(const sigset_t *signals, struct error *error)
{
    static uv_poll_t poll;
    signal_fd = signalfd(-1, signals, SFD_NONBLOCK | SFD_CLOEXEC);
    int status = signal_fd < 0 ? -errno : uv_poll_init(&loop, &poll, signal_fd);
    if (status != 0)
        return error_set(error, ERROR_IO, "cannot watch for signals: %s", strerror(-status));
    uv_poll_start(&poll, UV_READABLE, on_signal);
    return 0;
}

static void on_fault(const char *cause, const struct blame *blame)
{
    if (!serving) {
        log_write(LOG_ERR, NULL, "cannot restore the kept buffers: %s", cause);
        quit(EXIT_FAILURE);
    }
    recovery_begin(cause, blame);
}

static void on_watchdog(uv_timer_t *timer)
{
    (void)timer;
    if (residence_is_healthy())
        service_alive();
}

static void restore(void)
{
    static uv_timer_t watchdog;
    static uv_check_t starting;
    /* After a fault, systemd's watchdog runs on while the buffers are read. */
    uv_timer_init(&loop, &watchdog);
    if (service_watchdog_ms())
        uv_timer_start(&watchdog, on_watchdog, 0, service_watchdog_ms());
    uv_check_init(&loop, &starting);
    uv_check_start(&starting, on_starting);
    kept_restore();
    program_restore_all(program_define_kept);
    index_restore_all();
    record_apply();
    uv_check_stop(&starting);
}

static int start(const sigset_t *signals, struct error *error)
{
    /* The socket comes first, so that clients wait for a slow start and are not refused. */
    int listener = service_listen(error);
    if (listener < 0)
        return -1;
    record_open();
    quit_if_told();
    if (state_open(error) || engine_start(on_fault, error))
        return -1;
    restore();
    while (waitpid(-1, NULL, WNOHANG) > 0) /* compilers that a fault cut short */
        continue;
    return watch_signals(signals, error) || conn_listen(listener, error) ? -1 : 0;
}

static void announce(void)
{
    char text[sizeof card.device + 64];
    snprintf(text, sizeof text, "serving on %s (%s back end)", card.device, backend->name);
    log_write(LOG_INFO, NULL, "%s at %s", text, config.socket);
    service_status(text);
    service_ready();
}

int main(int argc, char **argv)
{
    struct error error;
    sigset_t signals;
    compile_helper_main(argc, argv);
    recovery_init(argv);
    int status = config_init(argc, argv);
    if (status >= 0)
        return status;
    block_signals(&signals);
    prepare_process();
    if (start(&signals, &error)) {
        log_write(LOG_ERR, NULL, "%s", error.text);
        quit(EXIT_FAILURE);
    }
    serving = true;
    announce();
    uv_run(&loop, UV_RUN_DEFAULT);
    service_close();
    return kept_save_all_failed() ? EXIT_FAILURE : EXIT_SUCCESS;
}
