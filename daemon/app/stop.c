/* Takes the daemon down in stages, looking every millisecond whether a stage is through. Loop thread. */
#include "daemon/app/stop.h"

#include "daemon/app/service.h"
#include "daemon/base/config.h"
#include "daemon/base/log.h"
#include "daemon/device/residence.h"
#include "daemon/index/index.h"
#include "daemon/ops/compile/compile.h"
#include "daemon/rpc/request.h"
#include "daemon/sched/job.h"
#include "daemon/sched/transfer.h"
#include "daemon/store/kept.h"

/* For clients to take their last replies, and for the worker to leave. */
#define FAREWELL_MS 200
/* For cancelled jobs to end, even where tile_timeout_ms would wait for ever. */
#define CANCEL_MS 10000

static const struct error stopping = {ERROR_STOPPING, "the daemon is stopping"};
static enum { SERVING, FINISHING_ROUNDS, CANCELLING, SAVING, LEAVING } stage;
static uv_timer_t timer;
static uint64_t deadline_ns;

static bool is_work_over(void)
{
    return !later_any() && !stats.gauges.jobs && queues_are_empty() && !copy_any() && !offload_count() &&
           !kept_is_busy() && !index_is_busy();
}

static void on_timer(uv_timer_t *handle)
{
    (void)handle;
    loop_now_ns = uv_hrtime();
    if (stage == FINISHING_ROUNDS && loop_now_ns > deadline_ns) {
        stage = CANCELLING;
        deadline_ns = loop_now_ns + CANCEL_MS * MS_NS;
        for (struct job *job = job_first(); job; job = TAILQ_NEXT(job, link))
            job_end_early(job, JOB_CANCELLED, ERROR_STOPPING, "%s", stopping.text);
    }
    if (stage == CANCELLING) {
        transfer_refuse_all(&stopping);
        kept_refuse_saves(&stopping);
        index_refuse_tasks(&stopping);
    }
    later_drain();
    if (stage < SAVING && is_work_over()) {
        stage = SAVING;
        kept_save_all();
    } else if (stage == CANCELLING && loop_now_ns > deadline_ns && stats.gauges.jobs) {
        residence_fault(&(struct error){ERROR_DEVICE_FAULT, "a tile did not return for the daemon to stop"});
    } else if (stage == SAVING && is_work_over()) {
        stage = LEAVING;
        deadline_ns = loop_now_ns + FAREWELL_MS * MS_NS;
        residence_end();
    } else if (stage == LEAVING && (loop_now_ns > deadline_ns ||
                                    (conn_all_flushed() && !turn_is_awaited() && !residence_is_moving()))) {
        uv_stop(&loop);
    }
}

void stop_cleanly(void)
{
    if (stage != SERVING)
        return;
    stage = FINISHING_ROUNDS;
    loop_now_ns = uv_hrtime();
    deadline_ns = loop_now_ns + (uint64_t)config.stop_grace_ms * MS_NS;
    log_write(LOG_INFO, NULL, "stopping");
    service_stopping();
    conn_stop_listening();
    compile_stop_all();
    dispatch_refuse_all(&stopping);
    queue_close(&stopping);
    index_stop_loading(&stopping);
    for (struct job *job = job_first(); job; job = TAILQ_NEXT(job, link))
        job_end_after_round(job, JOB_CANCELLED, ERROR_STOPPING, stopping.text);
    uv_timer_init(&loop, &timer);
    uv_timer_start(&timer, on_timer, 0, 1);
}

bool stop_has_begun(void)
{
    return stage != SERVING;
}
