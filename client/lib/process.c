/* Counts forks, and sleeps. Any thread. */
#include "client/lib/process.h"

#include <poll.h>
#include <pthread.h>

#include "client/lib/failure.h"

unsigned process_generation;
static int watch_error;

static void count_fork(void)
{
    process_generation++;
}

static void watch(void)
{
    watch_error = pthread_atfork(NULL, NULL, count_fork);
}

int process_watch_forks(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch);
    return watch_error ? FAILURE_NO_MEMORY() : GPUCOMM_OK;
}

int process_sleep(int descriptor, short events, int64_t duration_ns)
{
    struct pollfd watched = {.fd = descriptor, .events = events};
    return ppoll(&watched, 1, &(struct timespec){.tv_nsec = duration_ns}, NULL) > 0 ? watched.revents : 0;
}
