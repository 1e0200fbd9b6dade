/* Draws progress while the main thread works or waits. */
#include "client/cli/meter.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "client/cli/pace.h"
#include "client/cli/values.h"
#include "client/cli/waiting.h"

#define TERMINAL_DELAY_MS 400
#define LOG_DELAY_MS 1000
#define ASIDE_TIMEOUT_MS 500
#define FRAME_MS 100
#define STALLED_S 0.9 /* a transfer that has not moved for this long is waiting for something */
#define SMALL_FILE_BYTES (1u << 20)

/* Constant while the thread runs. */
static struct task {
    const char *verb, *name; /* of a file or transfer */
    uint64_t total_bytes;
    const char *method, *buffer; /* what the daemon was asked, and about which buffer; or NULL */
    int64_t job;
} task;

static _Atomic uint64_t progress_bytes;
static atomic_bool in_chunk;
static bool running;
static pthread_t thread;
static sem_t stop;
static const char *socket_path;

void meter_init(const char *socket)
{
    socket_path = socket;
}

/* One more connection, which signals do not interrupt; or NULL. */
static gpucomm *connect_aside(void)
{
    gpucomm_options aside = GPUCOMM_OPTIONS;
    gpucomm *client;
    aside.socket = socket_path;
    aside.timeout_ms = ASIDE_TIMEOUT_MS;
    return gpucomm_open(&aside, &client) ? NULL : client;
}

static bool is_awaited(const gpucomm_value *job)
{
    if (task.job)
        return cli_int(job, "job") == task.job;
    return task.buffer ? pace_uses_buffer(job, task.buffer) : cli_int(job, "pid") == getpid();
}

/* The job in front of a queued one, where they share a buffer. */
static const gpucomm_value *find_blocker(const gpucomm_value *jobs, const gpucomm_value *queued)
{
    CLI_EACH (job, jobs) {
        CLI_EACH (buffer, gpucomm_get(queued, "buffers")) {
            if (cli_int(job, "job") < cli_int(queued, "job") &&
                pace_uses_buffer(job, gpucomm_to_text(buffer, "")))
                return job;
        }
    }
    return NULL;
}

static struct phrase describe_jobs(const gpucomm_value *jobs, struct pace *pace, bool live)
{
    if (strcmp(task.method, "op.load") == 0)
        return phrase_format("waiting for the compiler");
    CLI_EACH (job, jobs) {
        if (!is_awaited(job))
            continue;
        struct phrase line =
            phrase_format("%sjob %" PRId64, live && !task.buffer ? "" : "waiting for ", cli_int(job, "job"));
        if (task.buffer)
            phrase_append(&line, ", which uses %s", task.buffer);
        phrase_append(&line, ": %s", pace_describe(pace, job).text);
        const gpucomm_value *blocker = find_blocker(jobs, job);
        if (blocker && strcmp(cli_text(job, "state"), "queued") == 0)
            phrase_append(&line, ", behind job %" PRId64 " (%s)", cli_int(blocker, "job"),
                          cli_text(blocker, "op"));
        return line;
    }
    return phrase_format("waiting for the daemon to finish %s %s", task.method,
                         task.buffer ? task.buffer : "");
}

static struct phrase describe_wait(gpucomm *client, struct pace *pace, bool live)
{
    gpucomm_value *jobs;
    if (!client || gpucomm_jobs(client, true, &jobs))
        return phrase_format("waiting for the daemon to answer");
    struct phrase line = describe_jobs(jobs, pace, live);
    free(jobs);
    return line;
}

static struct phrase describe_bytes(uint64_t done_bytes, double span_s)
{
    double rate = (double)done_bytes / span_s;
    struct phrase line = phrase_format("%s %.24s %s", task.verb, task.name,
                                       phrase_bar((double)done_bytes / (double)task.total_bytes).text);
    if (done_bytes)
        phrase_append(&line, ", %s/s, %s left", phrase_bytes(rate).text,
                      phrase_duration(ceil((double)(task.total_bytes - done_bytes) / rate)).text);
    return line;
}

/* False once the meter has been stopped. */
static bool pause_for(int duration_ms)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    long nanoseconds = until.tv_nsec + duration_ms * 1000000L;
    until = (struct timespec){until.tv_sec + nanoseconds / 1000000000L, nanoseconds % 1000000000L};
    return sem_timedwait(&stop, &until) != 0;
}

static void *draw(void *unused)
{
    bool live = terminal_is_live(stderr), drawn = false;
    double started_s = cli_now_s(), moved_s = started_s;
    uint64_t seen_bytes = 0;
    struct pace pace = {0};
    gpucomm *client = NULL;
    for (int delay_ms = live ? TERMINAL_DELAY_MS : LOG_DELAY_MS; pause_for(delay_ms); delay_ms = FRAME_MS) {
        uint64_t done_bytes = progress_bytes;
        double now_s = cli_now_s();
        if (done_bytes < seen_bytes) /* another pass over the file */
            started_s = moved_s;
        if (done_bytes != seen_bytes || in_chunk)
            moved_s = now_s;
        seen_bytes = done_bytes;
        bool waiting = task.method && (!task.total_bytes || now_s - moved_s > STALLED_S);
        if (waiting && !client)
            client = connect_aside();
        if (live) {
            terminal_redraw(stderr, waiting ? describe_wait(client, &pace, live).text
                                            : describe_bytes(done_bytes, now_s - started_s).text);
            drawn = true;
        } else if (waiting) {
            struct phrase line = phrase_format("gpucomm: %s", describe_wait(client, &pace, live).text);
            terminal_put(stderr, line.text);
            fputc('\n', stderr);
            break;
        }
    }
    if (drawn)
        terminal_redraw(stderr, "");
    gpucomm_close(client);
    return unused;
}

static void start(struct task next)
{
    sigset_t all, before;
    meter_stop();
    task = next;
    progress_bytes = 0;
    sem_init(&stop, 0, 0);
    /* Signals must reach the main thread, to end its wait. A command works as well without its meter. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    running = pthread_create(&thread, NULL, draw, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void meter_start_file(const char *path, uint64_t total_bytes)
{
    if (total_bytes > SMALL_FILE_BYTES)
        start((struct task){.verb = "reading", .name = basename(path), .total_bytes = total_bytes});
}

void meter_start_transfer(const char *verb, const char *buffer, uint64_t total_bytes)
{
    start((struct task){
        .verb = verb, .name = buffer, .total_bytes = total_bytes, .method = verb, .buffer = buffer});
}

void meter_start_rows(const char *verb, const char *index, uint64_t total_bytes)
{
    start((struct task){.verb = verb, .name = index, .total_bytes = total_bytes, .method = verb});
}

void meter_start_call(const char *method, const gpucomm_value *params)
{
    bool on_buffer = strncmp(method, "buffer.", strlen("buffer.")) == 0;
    start((struct task){.method = method,
                        .buffer = on_buffer ? gpucomm_to_text(gpucomm_get(params, "name"), NULL) : NULL,
                        .job = cli_int(params, "job")});
}

void meter_stop(void)
{
    if (!running)
        return;
    sem_post(&stop);
    pthread_join(thread, NULL);
    running = false;
}

void meter_set(uint64_t done_bytes)
{
    progress_bytes = done_bytes;
}

void meter_enter_chunk(void)
{
    in_chunk = true;
}

void meter_leave_chunk(uint64_t bytes)
{
    progress_bytes += bytes;
    in_chunk = false;
}
