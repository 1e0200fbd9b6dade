/* The counters, gauges and histograms that `status` reports. Loop thread. */
#ifndef DAEMON_BASE_STATS_H
#define DAEMON_BASE_STATS_H

#include <stdint.h>

#include "proto/error.h"

/* clang-format off */
#define STATS_COUNTERS(X) \
    X(requests) X(connections) X(jobs_accepted) X(jobs_done) X(jobs_cancelled) X(jobs_failed) \
    X(bytes_written) X(bytes_read) X(parks) X(wakes) X(faults) X(throttled_pending) X(throttled_unread) \
    X(refused_device_bytes) X(refused_pinned_bytes) X(refused_jobs) X(refused_lanes) \
    X(refused_connections) X(refused_waits) X(refused_unread) X(refused_half_sent) X(refused_buffers) \
    X(refused_changes) X(refused_inline_bytes) X(refused_pending) X(throttled_time) X(crew_calls) \
    X(scans) X(queries) X(heavy_queries) X(calls)
#define STATS_GAUGES(X) \
    X(connections) X(jobs) X(lanes) X(buffers) X(regions) X(device_bytes) X(device_total_bytes) \
    X(pinned_bytes) X(crew_teams) X(indexes) X(worker_sms) X(device_sms)
/* clang-format on */
#define STATS_MEMBER(name) uint64_t name;

/* Bucket i ends at 2^i microseconds, and the last has no end. */
#define HISTOGRAM_BUCKETS 26

struct histogram {
    uint64_t counts[HISTOGRAM_BUCKETS], count, sum_ns;
};

/* What an op or a program has done since it was loaded or defined. */
struct usage {
    uint64_t calls, errors, card_ns;
};

struct stats {
    struct {
        STATS_COUNTERS(STATS_MEMBER)
    } counters;
    struct {
        STATS_GAUGES(STATS_MEMBER)
    } gauges;
    uint64_t errors[ERROR_CODES];
    uint64_t started_ns;
};

extern struct stats stats;

/* Each job is counted as it ends, its runs by device/run.c, and a lane's calls on the card by
 * sched/lane_usage.c. Whoever serves work in another way adds the rest. `errors` are among the `calls`. */
static inline void usage_add(struct usage *usage, uint64_t calls, uint64_t errors, uint64_t card_ns)
{
    stats.counters.calls += calls;
    usage->calls += calls;
    usage->errors += errors;
    usage->card_ns += card_ns;
}

void histogram_add(struct histogram *histogram, uint64_t elapsed_ns);

#endif
