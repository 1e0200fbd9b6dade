/* Serves status. Loop thread. */
#include <unistd.h>

#include "daemon/base/config.h"
#include "daemon/data/buffer.h"
#include "daemon/device/backend.h"
#include "daemon/device/region.h"
#include "daemon/device/residence.h"
#include "daemon/rpc/method.h"
#include "daemon/rpc/usage.h"
#include "daemon/sched/lane.h"
#include "daemon/store/state.h"

struct figure {
    const char *name;
    uint64_t value;
};

#define COUNTER(name) {#name, stats.counters.name},
#define GAUGE(name) {#name, stats.gauges.name},
#define PACK_FIGURES(packer, key, figures)                                                                   \
    pack_figures(packer, key, figures, sizeof(figures) / sizeof(figures)[0])

static void pack_figures(msgpack_packer *packer, const char *key, const struct figure *figures, size_t count)
{
    pack_text(packer, key);
    msgpack_pack_map(packer, count);
    for (size_t i = 0; i < count; i++)
        pack_key_uint(packer, figures[i].name, figures[i].value);
}

static void pack_limits(msgpack_packer *packer)
{
    const struct figure limits[] = {
        {"message_bytes", WIRE_MAX_MESSAGE_BYTES},
        {"values", WIRE_MAX_VALUES},
        {"depth", WIRE_MAX_DEPTH},
        {"pending_requests", CONN_MAX_PENDING},
        {"pending_bytes", CONN_MAX_UNREAD_BYTES},
        {"pending_waits", CONN_MAX_WAITS},
        {"lanes", WORKER_LANES},
        {"lane_payload_bytes", MIB(config.lane_payload_mib)},
        {"lane_depth", LANE_MAX_DEPTH},
        {"user_device_bytes", user_device_limit()},
        {"user_pinned_bytes", MIB(config.user_pinned_mib)},
        {"user_inline_bytes", JOB_MAX_INLINE_BYTES_FOR_USER},
        {"user_buffers", BUFFER_MAX_FOR_USER},
        {"user_regions", REGION_MAX_FOR_USER},
        {"user_waits", CONN_MAX_WAITS_FOR_USER},
        {"user_jobs", (uint64_t)config.user_jobs},
        {"user_lanes", (uint64_t)config.user_lanes},
        {"user_connections", (uint64_t)config.user_connections},
        {"user_unread_bytes", MIB(config.user_unread_mib)},
        {"ended_jobs", (uint64_t)config.ended_jobs},
        {"ended_bytes", MIB(config.ended_mib)},
    };
    PACK_FIGURES(packer, "limits", limits);
}

static void pack_histogram(msgpack_packer *packer, const struct histogram *histogram)
{
    msgpack_pack_map(packer, 4);
    pack_text(packer, "bounds_us");
    msgpack_pack_array(packer, HISTOGRAM_BUCKETS - 1);
    for (int i = 0; i < HISTOGRAM_BUCKETS - 1; i++)
        msgpack_pack_uint64(packer, UINT64_C(1) << i);
    pack_text(packer, "counts");
    msgpack_pack_array(packer, HISTOGRAM_BUCKETS);
    for (int i = 0; i < HISTOGRAM_BUCKETS; i++)
        msgpack_pack_uint64(packer, histogram->counts[i]);
    pack_key_uint(packer, "sum_us", histogram->sum_ns / 1000);
    pack_key_uint(packer, "count", histogram->count);
}

static void pack_latency(msgpack_packer *packer)
{
    size_t count = 0;
    for (const struct method *method = methods; method->name; method++)
        count += method->latency.count != 0;
    pack_text(packer, "latency");
    msgpack_pack_map(packer, count);
    for (const struct method *method = methods; method->name; method++) {
        if (method->latency.count) {
            pack_text(packer, method->name);
            pack_histogram(packer, &method->latency);
        }
    }
}

static void count_crews(void)
{
    stats.counters.crew_calls = stats.gauges.crew_teams = 0;
    for (int i = 0; i < WORKER_SLOTS; i++) {
        stats.counters.crew_calls += __atomic_load_n(&card.mapped->boards[i].crewed, __ATOMIC_RELAXED);
        stats.gauges.crew_teams += __atomic_load_n(&card.mapped->boards[i].members, __ATOMIC_RELAXED);
    }
}

int serve_status(struct request *request, const struct params *params, struct error *error)
{
    (void)params, (void)error;
    count_crews();
    runs_count_usage();
    lanes_count_usage();
    const struct figure counters[] = {STATS_COUNTERS(COUNTER)}, gauges[] = {STATS_GAUGES(GAUGE)};
    struct figure errors[ERROR_CODES - 1];
    for (int code = 1; code < ERROR_CODES; code++)
        errors[code - 1] = (struct figure){error_name(code), stats.errors[code]};
    msgpack_packer *packer = request_answer(request);
    msgpack_pack_map(packer, 16);
    pack_key_uint(packer, "protocol", WIRE_PROTOCOL);
    pack_key_text(packer, "version", WIRE_RELEASE);
    pack_key_text(packer, "backend", backend->name);
    pack_key_text(packer, "device", card.device);
    pack_key_uint(packer, "epoch", state_epoch());
    pack_key_text(packer, "worker", residence_is_parked() ? "parked" : "resident");
    pack_key_bool(packer, "mps", card.is_under_mps);
    pack_key_uint(packer, "pid", (uint64_t)getpid());
    pack_key_uint(packer, "uptime_ms", (loop_now_ns - stats.started_ns) / MS_NS);
    pack_key_text(packer, "handoff", card.tagged ? "tagged" : "fenced");
    pack_limits(packer);
    PACK_FIGURES(packer, "counters", counters);
    PACK_FIGURES(packer, "errors", errors);
    PACK_FIGURES(packer, "gauges", gauges);
    pack_latency(packer);
    pack_text(packer, "ops");
    usage_pack(packer, request->peer);
    return 0;
}
