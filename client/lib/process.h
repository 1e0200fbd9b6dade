/* What the library needs to know about its process: the time, and whether it has forked. Any thread. */
#ifndef CLIENT_LIB_PROCESS_H
#define CLIENT_LIB_PROCESS_H

#include <stdint.h>
#include <time.h>

#define NS_PER_US INT64_C(1000)
#define NS_PER_MS INT64_C(1000000)

/* Differs between a process and each of its descendants, once process_watch_forks has succeeded. Reading it
 * costs no system call, as getpid() would. */
extern unsigned process_generation;
int process_watch_forks(void);

static inline int64_t process_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 * NS_PER_MS + now.tv_nsec;
}

/* Sleeps until `descriptor` has one of `events` or has hung up, a signal comes or the time, which is under a
 * second, has passed. Returns the events that it has. A negative descriptor never has any. */
int process_sleep(int descriptor, short events, int64_t duration_ns);

#endif
