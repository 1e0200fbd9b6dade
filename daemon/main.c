/* gpucommd: sets the process up, starts the engine, and serves until told to stop. Loop thread. */
#include <locale.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "daemon/card/backend.h"
#include "daemon/card/residence.h"
#include "daemon/config.h"
#include "daemon/engine.h"
#include "daemon/log.h"
#include "daemon/net/conn.h"
#include "daemon/ops/compile.h"
#include "daemon/service.h"
#include "daemon/state/state.h"
#include "daemon/stop.h"

static void prepare_process(void)
{
    struct rlimit files;
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    setlocale(LC_CTYPE, "C.UTF-8");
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

static void on_signal(uv_signal_t *handle, int signal_number)
{
    (void)handle;
    if (signal_number == SIGHUP)
        reload();
    else
        stop_cleanly();
}

static void watch_signals(void)
{
    static const int numbers[] = {SIGTERM, SIGINT, SIGHUP};
    static uv_signal_t handles[sizeof numbers / sizeof numbers[0]];
    for (size_t i = 0; i < sizeof numbers / sizeof numbers[0]; i++) {
        uv_signal_init(&loop, &handles[i]);
        uv_signal_start(&handles[i], on_signal, numbers[i]);
    }
}

static void on_watchdog(uv_timer_t *timer)
{
    (void)timer;
    if (residence_is_healthy())
        service_alive();
}

static void announce(void)
{
    static uv_timer_t watchdog;
    char text[sizeof card.device + 64];
    snprintf(text, sizeof text, "serving on %s (%s back end)", card.device, backend->name);
    log_write(LOG_INFO, NULL, "%s at %s", text, config.socket);
    service_status(text);
    service_ready();
    uv_timer_init(&loop, &watchdog);
    if (service_watchdog_ms())
        uv_timer_start(&watchdog, on_watchdog, 0, service_watchdog_ms());
}

int main(int argc, char **argv)
{
    struct error error;
    compile_helper_main(argc, argv);
    int status = config_init(argc, argv);
    if (status >= 0)
        return status;
    prepare_process();
    /* The socket comes first, so that clients wait for a slow start and are not refused. */
    int listener = service_listen(&error);
    if (listener < 0 || state_open(&error) || engine_start(stop_for_fault, &error) ||
        conn_listen(listener, &error)) {
        log_write(LOG_ERR, NULL, "%s", error.text);
        if (listener >= 0)
            service_close();
        _exit(EXIT_FAILURE); /* the CUDA runtime's exit handlers would wait for a worker that has hung */
    }
    watch_signals();
    announce();
    uv_run(&loop, UV_RUN_DEFAULT);
    service_close();
    return EXIT_SUCCESS;
}
