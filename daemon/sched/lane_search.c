/* Takes the calls of lanes on index.search, and answers them. Only the loop can join their queries to those
 * of the sockets, and beside a scan its detour costs nothing. Loop thread. */
#include "daemon/sched/job_search.h"
#include "daemon/sched/lane.h"
#include "proto/port.h"

/* After a call the loop looks for the next for this many times spin_us. */
#define AWAKE_SPINS 10

static LIST_HEAD(, job_search) lanes_on;
static uint64_t awake_until_ns;
static bool is_awake;

static void stay_awake(void)
{
    if (backend->copies_run_apart)
        awake_until_ns = loop_now_ns + AWAKE_SPINS * UINT64_C(1000) * (uint64_t)config.spin_us;
}

static void take_call(struct lane *lane)
{
    struct job *job = lane->job;
    const struct call *call = job->run.call;
    const char *port = lane_place(lane, lane_calls(lane));
    uint32_t head[3], tag = (uint32_t)lane_calls(lane) + 1;
    if (job->search->search.state != SEARCH_IDLE || job->aborts || job->fate == JOB_FAILED ||
        !job->search->search.index || !port_peek(port, tag, head) ||
        !port_receive(port, call->tagged, tag, job->search->inputs, call->input_bytes))
        return;
    stay_awake();
    job_search_start(job);
}

static void answer_if_off(struct lane *lane)
{
    struct job_search *own = lane->job->search;
    struct order *order = own->turning_off;
    if (!order || own->search.state != SEARCH_IDLE)
        return;
    own->turning_off = NULL;
    order->answered(order, (uint32_t)lane_calls(lane));
}

void lane_search_on_ended(struct lane *lane, bool is_answered)
{
    struct job *job = lane->job;
    const struct call *call = job->run.call;
    uint64_t calls = lane_calls(lane);
    if (is_answered) {
        const uint32_t head[3] = {
            [LANE_REPLY_STATUS] = LANE_CALL_DONE, [LANE_REPLY_BYTES] = call->output_bytes};
        port_send(lane_place(lane, calls) + PORT_BYTES(call->input_bytes), call->tagged, (uint32_t)calls + 1,
                  head, job->search->outputs, call->output_bytes);
        __atomic_store_n(&lane_board(lane)->round, calls + 1, __ATOMIC_RELEASE);
        stay_awake();
    } else {
        job_mark_buffers(job, false);
        later_schedule(&job->task.advance);
    }
    answer_if_off(lane);
}

void lane_search_order(struct lane *lane, struct order *order)
{
    struct job_search *own = lane->job->search;
    if (order->kind == ORDER_LANE_ON) {
        LIST_INSERT_HEAD(&lanes_on, own, link);
        order->answered(order, 0);
        lane_tell_state(lane);
        take_call(lane);
        return;
    }
    LIST_REMOVE(own, link);
    take_call(lane);
    own->turning_off = order;
    answer_if_off(lane);
}

void lane_search_poll(void)
{
    bool was_awake = is_awake;
    struct job_search *own;
    is_awake = loop_now_ns < awake_until_ns;
    /* Each is told before it is looked at, so a client that still read READY has been seen. */
    LIST_FOREACH (own, &lanes_on, link) {
        if (is_awake != was_awake)
            lane_tell_state(own->job->lane);
        take_call(own->job->lane);
    }
}

bool lane_search_is_awake(void)
{
    return is_awake;
}
