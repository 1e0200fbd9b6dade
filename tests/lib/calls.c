/* Blocking and pipelined calls, event loops, forks and restarts. */
#include <poll.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/lib/scenario.h"

static void errors_have_codes_and_leave_the_connection_usable(gpucomm *client)
{
    const gpucomm_value *result;
    FAILS(gpucomm_call(client, "nothing", NULL, 0, &result), GPUCOMM_UNKNOWN_METHOD, "UNKNOWN_METHOD: ");
    CHECK(!result);
    FAILS(gpucomm_delete(client, "absent"), GPUCOMM_NOT_FOUND, "absent");
    FAILS(gpucomm_call(client, "ping", GPUCOMM_ITEMS(gpucomm_int(NULL, 1)), NULL), GPUCOMM_BAD_ARGUMENT,
          "no key");
    gpucomm_array huge = vector(&(float){0}, 1u << 24);
    FAILS(gpucomm_run(client, "scale", GPUCOMM_ITEMS(gpucomm_inline("x", &huge)), NULL), GPUCOMM_LIMIT,
          "64 MiB");
    CHECK(gpucomm_pending(client) == 0);
    OK(gpucomm_call(client, "ping", NULL, 0, &result));
    CHECK(!strcmp(gpucomm_to_text(result, ""), "pong"));
}

static void a_result_can_be_passed_to_the_next_call(gpucomm *client)
{
    gpucomm_array x = vector((float[]){1, -3}, 2);
    const gpucomm_value *outputs = NULL;
    for (int i = 0; i < 10; i++) {
        OK(gpucomm_run(client, "scale", GPUCOMM_ITEMS(gpucomm_inline("x", &x), gpucomm_float("a", 2)),
                       &outputs));
        CHECK(gpucomm_to_array(gpucomm_get(outputs, "y"), &x));
    }
    gpucomm_value *copy = gpucomm_copy(outputs);
    float back[2];
    OK(gpucomm_create(client, "y", &x, GPUCOMM_TEMP));
    OK(scale(client, 5));
    OK(gpucomm_read(client, &(gpucomm_span){"y", GPUCOMM_F32, 0, 0, 2}, back, NULL));
    CHECK(back[0] == 1024 && back[1] == -3072 && floats(copy, "y", 2)[1] == -3072);
    free(copy);
}

static void a_job_is_fed_steered_and_cancelled(gpucomm *client)
{
    uint64_t job = gated_job(client);
    const gpucomm_value *progress;
    FAILS(gpucomm_wait(client, job, 1, 0, NULL), GPUCOMM_TIMEOUT, "TIMEOUT");
    OK(gpucomm_steer(client, job, GPUCOMM_ITEMS(gpucomm_int("data_ready", 1)),
                     GPUCOMM_ITEMS(gpucomm_int("a", 7))));
    OK(gpucomm_wait(client, job, 1, GPUCOMM_FOREVER, &progress));
    CHECK(floats(gpucomm_get(progress, "outputs"), "y", 1)[0] == 7);
    OK(gpucomm_progress(client, job, &progress));
    CHECK(gpucomm_to_int(gpucomm_get(progress, "round"), -1) == 1);
    OK(gpucomm_cancel(client, job, &progress));
    CHECK(!strcmp(gpucomm_to_text(gpucomm_get(progress, "state"), ""), "cancelled"));
}

/* The replies come to far more than the daemon will hold unread. */
static void own_sending_without_receiving_never_deadlocks(gpucomm *client)
{
    enum { JOBS = 1500, COUNT = 4096 };
    bool seen[JOBS + 1] = {false};
    gpucomm_reply reply;
    for (uint64_t i = 1, id; i <= JOBS; i++) {
        OK(send_scale(client, (float)i, COUNT, &id));
        CHECK(id == i);
    }
    while (gpucomm_receive(client, GPUCOMM_FOREVER, &reply) == GPUCOMM_OK) {
        CHECK(reply.id <= JOBS && !seen[reply.id]);
        seen[reply.id] = true;
        check_doubled(&reply, (float)reply.id, COUNT);
    }
    CHECK(!memchr(seen + 1, false, JOBS) && strstr(gpucomm_error(), "NOT_FOUND"));
}

static void random_mixes_give_each_request_its_own_reply(gpucomm *client)
{
    uint64_t job = gated_job(client), slow, open[256], id;
    unsigned seed = 7, count = 0;
    gpucomm_reply reply;
    OK(gpucomm_send(client, "wait", GPUCOMM_ITEMS(gpucomm_uint("job", job)), &slow));
    for (uint64_t next = slow + 1, turn = 0; turn < 20000 || count; turn++) {
        unsigned choice = (unsigned)rand_r(&seed) % 16, pick = count ? (unsigned)rand_r(&seed) % count : 0;
        if (turn < 20000 && count < 256 && (choice < 9 || !count)) {
            OK(send_scale(client, (float)next, 1 + next % 300, &open[count]));
            CHECK(open[count++] == next++);
            continue;
        }
        if (choice == 9) {
            OK(scale(client, (float)next++));
            continue;
        }
        if (choice == 10) {
            gpucomm_forget(client, open[pick]);
        } else {
            OK(choice < 13 ? gpucomm_await(client, open[pick], GPUCOMM_FOREVER, &reply)
                           : gpucomm_receive(client, GPUCOMM_FOREVER, &reply));
            CHECK(choice >= 13 || reply.id == open[pick]);
            check_doubled(&reply, (float)reply.id, 1 + reply.id % 300);
            for (pick = 0; open[pick] != reply.id; pick++)
                CHECK(pick + 1 < count);
        }
        id = open[pick];
        open[pick] = open[--count];
        CHECK(gpucomm_await(client, id, 0, &reply) == GPUCOMM_NOT_FOUND &&
              gpucomm_pending(client) == count + 1);
    }
    CHECK(gpucomm_await(client, slow, 5, &reply) == GPUCOMM_TIMEOUT);
    OK(gpucomm_cancel(client, job, NULL));
    OK(gpucomm_await(client, slow, GPUCOMM_FOREVER, &reply));
    CHECK(gpucomm_to_int(gpucomm_get(reply.result, "job"), 0) == (int64_t)job);
}

static volatile sig_atomic_t interrupted;

static void on_alarm(int number)
{
    interrupted = number;
}

static void the_reply_to_an_abandoned_call_is_dropped(gpucomm *client)
{
    uint64_t job = gated_job(client);
    gpucomm_options options = GPUCOMM_OPTIONS;
    gpucomm *hasty, *patient;
    options.interrupt = &interrupted;
    OK(gpucomm_open(&options, &patient));
    options.timeout_ms = 300;
    OK(gpucomm_open(&options, &hasty));
    FAILS(gpucomm_wait(hasty, job, 0, GPUCOMM_FOREVER, NULL), GPUCOMM_TIMEOUT, "300 ms");
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 20000}, NULL);
    CHECK(gpucomm_wait(patient, job, 0, GPUCOMM_FOREVER, NULL) == GPUCOMM_INTERRUPTED);
    interrupted = 0;
    OK(gpucomm_cancel(client, job, NULL));
    OK(scale(patient, 3));
    CHECK(gpucomm_pending(hasty) == 0 && gpucomm_pending(patient) == 0);
    gpucomm_close(hasty);
    gpucomm_close(patient);
}

static bool readable(int descriptor, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, timeout_ms) == 1;
}

static void step_once(gpucomm *client, int descriptor, gpucomm_reply *reply)
{
    do
        CHECK(readable(descriptor, -1));
    while (gpucomm_step(client, reply) == GPUCOMM_AGAIN);
}

static void own_one_descriptor_serves_a_loop_across_a_restart(gpucomm *client)
{
    int descriptor, code;
    uint64_t sent = 0, id;
    gpucomm_reply reply;
    OK(gpucomm_descriptor(client, &descriptor));
    CHECK(!readable(descriptor, 0));
    ask("freeze");
    while ((code = send_scale(client, (float)(sent + 1), 4096, NULL)) == GPUCOMM_OK)
        sent++;
    CHECK(code == GPUCOMM_AGAIN && gpucomm_step(client, &reply) == GPUCOMM_AGAIN);
    ask("thaw");
    for (; sent; sent--) {
        step_once(client, descriptor, &reply);
        check_doubled(&reply, (float)reply.id, 4096);
    }
    CHECK(!readable(descriptor, 0));

    /* A reply that a blocking call reads in passing still wakes the loop. */
    OK(gpucomm_send(client, "ping", NULL, 0, &id));
    OK(scale(client, 1));
    step_once(client, descriptor, &reply);
    CHECK(reply.id == id && !readable(descriptor, 0));

    ask("restart");
    CHECK(readable(descriptor, -1) && gpucomm_step(client, &reply) == GPUCOMM_AGAIN &&
          !readable(descriptor, 0));
    OK(send_scale(client, 4, 1, NULL));
    step_once(client, descriptor, &reply);
    CHECK(reply.code == GPUCOMM_STALE);
    OK(send_scale(client, 4, 1, NULL));
    step_once(client, descriptor, &reply);
    check_doubled(&reply, 4, 1);
}

static void own_a_restart_is_reported_once(gpucomm *client)
{
    gpucomm_array one = vector(NULL, 1);
    gpucomm_reply reply;
    uint64_t first, second;
    ask("restart");
    CHECK(gpucomm_create(client, "unaware", &one, 0) == GPUCOMM_STALE);
    CHECK(gpucomm_describe(client, "unaware", &one) == GPUCOMM_NOT_FOUND);

    /* A refusal that nobody saw is no report. */
    ask("restart");
    OK(send_scale(client, 1, 1, &first));
    gpucomm_forget(client, first);
    OK(gpucomm_flush(client, GPUCOMM_FOREVER));
    usleep(20000);
    CHECK(gpucomm_step(client, &reply) == GPUCOMM_AGAIN);
    OK(send_scale(client, 1, 1, &second));
    OK(gpucomm_await(client, second, GPUCOMM_FOREVER, &reply));
    CHECK(reply.code == GPUCOMM_STALE);
    OK(scale(client, 1));

    gpucomm_lane *lane;
    ask("restart");
    CHECK(open_scale_lane(client, 1, NULL, &lane) == GPUCOMM_STALE);
    OK(scale(client, 1));
}

static void own_a_lost_request_is_never_sent_again(gpucomm *client)
{
    gpucomm_reply reply;
    uint64_t id;
    ask("freeze");
    OK(send_scale(client, 1, 1, &id));
    OK(gpucomm_flush(client, GPUCOMM_FOREVER));
    ask("kill");
    OK(gpucomm_await(client, id, GPUCOMM_FOREVER, &reply));
    CHECK(reply.code == GPUCOMM_DISCONNECTED);
    FAILS(scale(client, 1), GPUCOMM_UNREACHABLE, gpucomm_socket(client));
    ask("restart");
    CHECK(scale(client, 1) == GPUCOMM_STALE);
    CHECK(status_number(client, "counters", "jobs_accepted") <=
          1); /* the daemon may count its own first job */
    OK(scale(client, 1));
    ask("kill");
    CHECK(scale(client, 1) == GPUCOMM_UNREACHABLE); /* and no SIGPIPE */
}

static void a_forked_child_leaves_the_parents_work_alone(gpucomm *client)
{
    gpucomm_lane *lane;
    gpucomm_region *region;
    gpucomm_array one = vector(NULL, 1);
    gpucomm_span span = {"mine", GPUCOMM_F32, 0, 0, 1};
    gpucomm_reply reply;
    uint64_t id;
    int status;
    OK(open_scale_lane(client, 1, NULL, &lane));
    OK(gpucomm_region_open(client, 4096, &region));
    OK(gpucomm_create(client, "mine", &one, GPUCOMM_TEMP));
    OK(send_scale(client, 21, 1, &id));
    pid_t child = fork();
    if (child == 0) {
        CHECK(gpucomm_pending(client) == 0);
        FAILS(gpucomm_lane_call(lane, 0), GPUCOMM_NOT_FOUND, "parent");
        FAILS(gpucomm_region_write(region, 0, &span), GPUCOMM_NOT_FOUND, "region");
        for (int i = 0; i < 50; i++)
            OK(scale(client, (float)i));
        gpucomm_lane_close(lane);
        gpucomm_region_close(region);
        gpucomm_close(client);
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    OK(gpucomm_await(client, id, GPUCOMM_FOREVER, &reply));
    check_doubled(&reply, 21, 1);
    OK(gpucomm_lane_call(lane, GPUCOMM_FOREVER));
    OK(gpucomm_region_write(region, 0, &span));
    gpucomm_lane_close(lane);
    gpucomm_region_close(region);
}

const struct scenario scenarios[] = {
    SCENARIO(errors_have_codes_and_leave_the_connection_usable),
    SCENARIO(a_result_can_be_passed_to_the_next_call),
    SCENARIO(a_job_is_fed_steered_and_cancelled),
    SCENARIO(own_sending_without_receiving_never_deadlocks),
    SCENARIO(random_mixes_give_each_request_its_own_reply),
    SCENARIO(the_reply_to_an_abandoned_call_is_dropped),
    SCENARIO(own_one_descriptor_serves_a_loop_across_a_restart),
    SCENARIO(own_a_restart_is_reported_once),
    SCENARIO(own_a_lost_request_is_never_sent_again),
    SCENARIO(a_forked_child_leaves_the_parents_work_alone),
    {NULL, NULL},
};
