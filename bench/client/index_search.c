/* Times searches of an index, alone and from a crowd. One thread in each process. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "bench/client/index.h"

#define MAX_IN_FLIGHT 64
#define MEMBER_SAMPLES 12000 /* CROWD_MAX times this fits the stopwatch */
#define UPSERT_ROWS 100
#define UPSERT_STRIDE 7919 /* between the rows that are written again */

static uint64_t send_search(const struct task *task, size_t call)
{
    int64_t tenant = (int64_t)(call % task->header->queries % TASK_TENANTS);
    gpucomm_array query = {GPUCOMM_F32, 1, {task->header->dims}, task_query(task, call)};
    gpucomm_array range = {GPUCOMM_I64, 1, {1}, &tenant};
    gpucomm_value args[5] = {gpucomm_text(task->plain ? "data" : "index", task->name),
                             gpucomm_uint("k", task->header->k), gpucomm_inline("query", &query)};
    size_t count = 3;
    if (task->plain) {
        args[count++] = gpucomm_text("metric", task_metric(task));
    } else if (task->header->filtered) {
        args[count++] = gpucomm_inline("low", &range);
        args[count++] = gpucomm_inline("high", &range);
    }
    uint64_t id;
    CHECK(gpucomm_send(client, "run",
                       GPUCOMM_ITEMS(gpucomm_text("op", task->plain ? "knn" : "index.search"),
                                     gpucomm_map("args", args, count)),
                       &id));
    return id;
}

static void check_result(const struct task *task, size_t call, const gpucomm_value *result)
{
    const gpucomm_value *outputs = gpucomm_get(result, "outputs");
    task_check(task, call, client_output(outputs, "ids", GPUCOMM_I64, task->header->k),
               client_output(outputs, "scores", GPUCOMM_F32, task->header->k));
}

static void time_searches(const struct task *task, double seconds)
{
    size_t call = 0;
    for (watch_open(seconds); watch_more(); call++) {
        watch_start();
        send_search(task, call);
        const gpucomm_value *result = index_receive(NULL);
        watch_stop();
        check_result(task, call, result);
    }
    measure_report("time", watch_figure());
}

/* Words: the task. */
void run_index_one(const struct command *command)
{
    struct task task = task_open(command);
    time_searches(&task, command->seconds);
    task_close(&task);
}

/* The same by knn, on a buffer of the task's rows. */
void run_index_scan(const struct command *command)
{
    struct task task = task_open(command);
    task.plain = true;
    gpucomm_array rows = {task_dtype(&task), 2, {task.header->rows, task.header->dims}, task.rows};
    CHECK(gpucomm_create(client, task.name, &rows, 0));
    time_searches(&task, command->seconds);
    CHECK(gpucomm_delete(client, task.name));
    task_close(&task);
}

/* Shared with the members. */
struct searchers {
    struct task task;
    size_t processes, in_flight; /* with none in flight, they call by lane */
    int spin_us;
    bool timing;
    struct samples {
        _Alignas(128) size_t seen;
        float latency_us[MEMBER_SAMPLES]; /* an even draw from all that were seen */
    } samples[CROWD_MAX];
};

struct searcher {
    const struct searchers *all;
    struct crowd *crowd;
    struct crowd_member *member;
    struct samples *samples;
    size_t next_call;
};

/* Counts an answer. False once the crowd is to stop. */
static bool count_answer(struct searcher *searcher, double latency_us)
{
    struct samples *samples = searcher->samples;
    if (__atomic_load_n(&searcher->all->timing, __ATOMIC_RELAXED)) {
        size_t seen = samples->seen++, place = seen < MEMBER_SAMPLES ? seen : (size_t)random() % (seen + 1);
        if (place < MEMBER_SAMPLES)
            samples->latency_us[place] = (float)latency_us;
    }
    __atomic_store_n(&searcher->member->calls, searcher->member->calls + 1, __ATOMIC_RELAXED);
    return !__atomic_load_n(&searcher->crowd->stop, __ATOMIC_RELAXED);
}

static void search_by_socket(struct searcher *searcher)
{
    const struct task *task = &searcher->all->task;
    size_t in_flight = searcher->all->in_flight;
    struct flight {
        uint64_t id; /* 0 while it is free */
        size_t call;
        double sent_us;
    } flights[MAX_IN_FLIGHT] = {0}, *flight;
    for (bool goes_on = true; goes_on || gpucomm_pending(client);) {
        for (flight = flights; goes_on && flight < flights + in_flight; flight++) {
            if (!flight->id) {
                *flight = (struct flight){.call = searcher->next_call++, .sent_us = measure_now_us()};
                flight->id = send_search(task, flight->call);
            }
        }
        uint64_t id;
        const gpucomm_value *result = index_receive(&id);
        for (flight = flights; flight->id != id;)
            flight++;
        flight->id = 0;
        goes_on = count_answer(searcher, measure_now_us() - flight->sent_us);
        check_result(task, flight->call, result);
    }
}

static void search_by_lane(struct searcher *searcher)
{
    const struct task *task = &searcher->all->task;
    gpucomm_array query = {GPUCOMM_F32, 1, {task->header->dims}, NULL};
    gpucomm_lane *lane;
    CHECK(gpucomm_lane_open(
        client, "index.search",
        GPUCOMM_ITEMS(gpucomm_text("index", task->name), gpucomm_uint("k", task->header->k)),
        GPUCOMM_ITEMS(gpucomm_inline("query", &query)), NULL, 0, &lane));
    float *input = gpucomm_lane_input(lane, "query", NULL);
    const int64_t *ids = gpucomm_lane_output(lane, "ids", NULL);
    const float *scores = gpucomm_lane_output(lane, "scores", NULL);
    if (!input || !ids || !scores)
        measure_fail("the lane for index.search lacks an input or an output");
    for (bool goes_on = true; goes_on; searcher->next_call++) {
        double start_us = measure_now_us();
        memcpy(input, task_query(task, searcher->next_call), task->header->dims * sizeof *input);
        CHECK(gpucomm_lane_call(lane, CALL_TIMEOUT_MS));
        goes_on = count_answer(searcher, measure_now_us() - start_us);
        task_check(task, searcher->next_call, ids, scores);
    }
    gpucomm_lane_close(lane);
}

static void serve_as_searcher(struct crowd *crowd, struct crowd_member *member, void *context)
{
    struct searchers *all = context;
    size_t place = (size_t)(member - crowd->members);
    struct searcher searcher = {all, crowd, member, &all->samples[place],
                                place * all->task.header->queries / all->processes};
    client = client_open_spinning(all->spin_us);
    if (all->in_flight)
        search_by_socket(&searcher);
    else
        search_by_lane(&searcher);
}

/* Upserts UPSERT_ROWS at a time, or more if it has fallen behind. Every other row is new, and the rest are
 * written again as they were, so no answer changes. Returns the number of rows. */
static size_t upsert_steadily(const struct task *task, double rows_per_s, double seconds)
{
    static size_t numbers[UPSERT_MAX_ROWS];
    size_t rows = task->header->rows, done = 0;
    double start_us = measure_now_us();
    for (double now_s; (now_s = (measure_now_us() - start_us) / 1e6) < seconds;) {
        double due = now_s * rows_per_s - (double)done;
        if (due < 0) {
            measure_sleep(fmin(-due / rows_per_s, seconds - now_s));
            continue;
        }
        size_t count = (size_t)fmin(due + UPSERT_ROWS, UPSERT_MAX_ROWS);
        for (size_t i = 0; i < count; i++, done++)
            numbers[i] = done % 2 ? rows + done / 2 : done / 2 * UPSERT_STRIDE % rows;
        index_send_upsert(task, numbers, count);
        index_receive(NULL);
    }
    return done;
}

/* Words: the task, processes, queries in flight for each (0 for a lane), their spin_us, and rows to upsert a
 * second. Reports the latency, and the mean time between two answers and between two upserted rows. */
void run_index_crowd(const struct command *command)
{
    struct searchers *all =
        mmap(NULL, sizeof *all, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (all == MAP_FAILED)
        measure_fail("no memory to share with other processes");
    all->task = task_open(command);
    all->processes = command_number(command, 3);
    all->in_flight = command_number(command, 4);
    all->spin_us = (int)command_number(command, 5);
    double rows_per_s = (double)command_number(command, 6);
    if (all->in_flight > MAX_IN_FLIGHT)
        measure_fail("a process has at most %d queries in flight", MAX_IN_FLIGHT);
    struct crowd *crowd = crowd_open();
    for (size_t i = 0; i < all->processes; i++)
        crowd_start(crowd, serve_as_searcher, all);
    measure_sleep(command->seconds / 10);

    size_t upserted = 0;
    __atomic_store_n(&all->timing, true, __ATOMIC_RELAXED);
    double start_us = measure_now_us();
    if (rows_per_s > 0)
        upserted = upsert_steadily(&all->task, rows_per_s, command->seconds);
    else
        measure_sleep(command->seconds);
    while (!__atomic_load_n(&all->samples[0].seen, __ATOMIC_RELAXED) &&
           measure_now_us() < start_us + CALL_TIMEOUT_MS * 1e3)
        measure_sleep(0.001);
    __atomic_store_n(&all->timing, false, __ATOMIC_RELAXED);
    double elapsed_us = measure_now_us() - start_us, answers = 0;
    crowd_stop(crowd);
    crowd_close(crowd);

    watch_open(0);
    for (const struct samples *samples = all->samples; samples < all->samples + all->processes; samples++) {
        answers += (double)samples->seen;
        for (size_t i = 0; i < samples->seen && i < MEMBER_SAMPLES; i++)
            watch_add((double)samples->latency_us[i]);
    }
    measure_report("latency", watch_figure());
    measure_report_value("rate", elapsed_us / answers);
    if (upserted)
        measure_report_value("upserts", elapsed_us / (double)upserted);
    task_close(&all->task);
    munmap(all, sizeof *all);
}
