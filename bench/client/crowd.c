/* Several client processes at once. One thread in each; they share only a struct crowd. */
#include <math.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/client/client.h"

#define CROWD_WINDOWS 20

struct crowd *crowd_open(void)
{
    struct crowd *crowd =
        mmap(NULL, sizeof *crowd, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (crowd == MAP_FAILED)
        measure_fail("no memory to share with other processes");
    return crowd;
}

static void serve_as_caller(struct crowd *crowd, struct crowd_member *member, void *work)
{
    client = client_open();
    struct caller caller;
    caller_open(&caller, work);
    /* Members start on different inputs, so that one's answer is not right for another. */
    caller.calls = (size_t)(member - crowd->members) * 257;
    caller_call(&caller);
    double last_us = measure_now_us();
    for (size_t calls = 1; !__atomic_load_n(&crowd->stop, __ATOMIC_RELAXED); calls++) {
        __atomic_store_n(&member->calls, calls, __ATOMIC_RELAXED);
        watch_open(0);
        watch_hurry();
        caller_call(&caller);
        double now_us = measure_now_us();
        member->longest_us = fmax(member->longest_us, now_us - last_us);
        last_us = now_us;
    }
    caller_close(&caller);
}

static size_t calls_of(const struct crowd_member *member)
{
    return __atomic_load_n(&member->calls, __ATOMIC_RELAXED);
}

void crowd_start(struct crowd *crowd, crowd_function *serve, void *context)
{
    if (crowd->size == CROWD_MAX)
        measure_fail("a crowd has at most %d processes", CROWD_MAX);
    struct crowd_member *member = &crowd->members[crowd->size++];
    pid_t pid = fork();
    if (pid < 0)
        measure_fail("cannot start a client process");
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        serve(crowd, member, context);
        _exit(0);
    }
    member->pid = pid;
    while (!calls_of(member)) {
        if (waitpid(pid, NULL, WNOHANG))
            measure_fail("a client process failed as it started");
        measure_sleep(0.001);
    }
}

void crowd_add(struct crowd *crowd, const struct work *work)
{
    crowd_start(crowd, serve_as_caller, (void *)work);
}

void crowd_stop(struct crowd *crowd)
{
    __atomic_store_n(&crowd->stop, true, __ATOMIC_RELAXED);
    for (int i = 0; i < crowd->size; i++) {
        int status;
        if (waitpid(crowd->members[i].pid, &status, 0) < 0 || status != 0)
            measure_fail("a client process failed");
    }
}

void crowd_close(struct crowd *crowd)
{
    munmap(crowd, sizeof *crowd);
}

static double total_calls(const struct crowd *crowd)
{
    size_t total = 0;
    for (int i = 0; i < crowd->size; i++)
        total += calls_of(&crowd->members[i]);
    return (double)total;
}

/* Words: processes, then the work. Reports the time between any two answers, window by window, and the time
 * for each call of the slowest and of the fastest process. */
void run_crowd(const struct command *command)
{
    struct work work = work_parse(command, 1);
    struct crowd *crowd = crowd_open();
    for (size_t i = command_number(command, 0); i > 0; i--)
        crowd_add(crowd, &work);

    size_t before[CROWD_MAX] = {0};
    for (int i = 0; i < crowd->size; i++)
        before[i] = calls_of(&crowd->members[i]);
    double began_us = measure_now_us();
    watch_open(command->seconds);
    for (int window = 0; window < CROWD_WINDOWS; window++) {
        double calls = total_calls(crowd), start_us = measure_now_us();
        measure_sleep(command->seconds / CROWD_WINDOWS);
        watch_add((measure_now_us() - start_us) / fmax(total_calls(crowd) - calls, 1));
    }
    double elapsed_us = measure_now_us() - began_us, fewest = INFINITY, most = 1;
    for (int i = 0; i < crowd->size; i++) {
        double calls = (double)(calls_of(&crowd->members[i]) - before[i]);
        fewest = fmin(fewest, calls);
        most = fmax(most, calls);
    }
    crowd_stop(crowd);
    crowd_close(crowd);
    measure_report("time", watch_figure());
    measure_report_value("slowest", elapsed_us / fmax(fewest, 1));
    measure_report_value("fastest", elapsed_us / most);
}
