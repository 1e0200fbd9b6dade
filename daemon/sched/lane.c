/* Turns lanes on and off, and keeps their clients told whether the worker is parked. Loop thread. */
#include "daemon/sched/lane.h"

#include <stdlib.h>

#include "daemon/sched/job_search.h"
#include "proto/port.h"

static struct lane *lanes[WORKER_LANES];
static uint32_t team_lanes[WORKER_MAX_EXPRESS];
/* Those that are settling, or whose rounds somebody waits for: a bit for each. */
static uint64_t watched[WORKER_LANES / 64];
static bool told_parked = true;

void lane_enlist(struct lane *lane)
{
    lane->number = 0;
    while (lanes[lane->number])
        lane->number++;
    lanes[lane->number] = lane;
    lane->team = ring_first_lane_team();
    for (uint32_t team = lane->team; team < card.express_teams; team++)
        if (team_lanes[team] < team_lanes[lane->team])
            lane->team = team;
    team_lanes[lane->team]++;
    __atomic_store_n(&lane_board(lane)->round, 0, __ATOMIC_RELAXED);
}

static void delist(struct lane *lane)
{
    lanes[lane->number] = NULL;
    watched[lane->number / 64] &= ~(UINT64_C(1) << lane->number % 64);
    team_lanes[lane->team]--;
}

bool lane_is_off(const struct lane *lane)
{
    return lane->phase == LANE_OFF && !lane->calls_owed && !lane->cancel.unanswered;
}

bool lane_is_deaf(const struct lane *lane)
{
    return (lane->phase == LANE_OFF || (lane->phase == LANE_SETTLING && !lane->job->run.call->crew)) &&
           !lane->calls_owed;
}

uint64_t lane_calls(const struct lane *lane)
{
    return __atomic_load_n(&lane_board(lane)->round, __ATOMIC_ACQUIRE);
}

void lane_watch(const struct lane *lane)
{
    watched[lane->number / 64] |= UINT64_C(1) << lane->number % 64;
}

/* The card has let go of the lane. A call that was cut short was taken but never counted. */
static void lane_settle(struct lane *lane)
{
    lane->phase = LANE_OFF;
    lane_count_usage(lane);
    if ((uint32_t)lane_calls(lane) != lane->calls_taken ||
        __atomic_load_n(&lane_board(lane)->failed, __ATOMIC_RELAXED))
        job_mark_buffers(lane->job, false);
    later_schedule(&lane->job->task.advance);
}

/* Whether the client has written the head word of the call that follows the first `calls`. */
static bool is_written(const struct lane *lane, uint64_t calls)
{
    uint32_t head[3];
    return port_peek(lane_place(lane, calls), (uint32_t)calls + 1, head);
}

bool lane_owes_calls(const struct lane *lane, uint64_t arrival)
{
    const struct job *job = lane->job;
    bool stays_on = (lane->phase == LANE_ON || lane->phase == LANE_TURNING_ON) && !lane->calls_owed;
    bool is_queued = !job->task.begun && (job->task.stuck || queue_waits_for_job(&job->task));
    return !stays_on && arrival > lane->counted && lane->header && !job->paused && !job->fate && !is_queued &&
           is_written(lane, lane_calls(lane));
}

/* Turning a lane off takes one last call. For those behind it, it is turned on and off again, as long as that
 * gets anywhere: a client may have written only half of one. A crew may have ended without that last call. */
static void count_calls_owed(struct lane *lane)
{
    const struct call *call = lane->job->run.call;
    uint32_t taken = lane->calls_taken - (uint32_t)call->round;
    if (lane->calls_owed)
        lane->calls_owed = taken ? lane->calls_owed - MIN(taken, lane->calls_owed) : 0;
    else
        while (lane->calls_owed + !call->crew < call->depth &&
               is_written(lane, call->round + taken + lane->calls_owed))
            lane->calls_owed++;
}

static void on_answered(struct order *order, uint32_t value)
{
    struct lane *lane = CONTAINER(order, struct lane, order);
    lane->phase = order->kind == ORDER_LANE_ON ? LANE_ON : LANE_SETTLING;
    lane->calls_taken = value;
    if (lane->phase == LANE_SETTLING && !lane->job->run.call->crew)
        count_calls_owed(lane);
    if (lane->phase == LANE_SETTLING && lane->job->run.call->area)
        lane_watch(lane);
    else if (lane->phase == LANE_SETTLING)
        lane_settle(lane);
    later_schedule(&lane->job->task.advance);
}

static void on_cancel_answered(struct order *order, uint32_t value)
{
    (void)value;
    later_schedule(&CONTAINER(order, struct lane, cancel)->job->task.advance);
}

static void send_order(struct lane *lane)
{
    if (lane->job->search)
        lane_search_order(lane, &lane->order);
    else
        ring_send(lane->team, &lane->order);
}

static void turn_on(struct lane *lane)
{
    struct call *call = lane->job->run.call;
    call->round = lane_calls(lane);
    struct lane_places places = {lane->region->address + LANE_PLACES_OFFSET, call->round % call->depth};
    __atomic_store_n(&lane_board(lane)->failed, 0, __ATOMIC_RELAXED);
    __atomic_store_n(&lane_board(lane)->settled, call->round, __ATOMIC_RELAXED);
    memcpy((char *)call + call->size_bytes, &places, sizeof places);
    lane->phase = LANE_TURNING_ON;
    lane->order = (struct order){.kind = ORDER_LANE_ON,
                                 .slot = WORKER_JOB_SLOTS + lane->number,
                                 .payload = call,
                                 .payload_bytes = call->size_bytes + sizeof places,
                                 .answered = on_answered};
    send_order(lane);
}

static void want_crew(struct lane *lane, bool wants)
{
    lane->wants_crew = lane->is_busy = wants;
    if (lane->job->run.call->crew)
        lanes_share_seats(lanes);
}

void lane_drive(struct job *job, bool on)
{
    struct lane *lane = job->lane;
    uint32_t slot = WORKER_JOB_SLOTS + lane->number;
    if (lane->calls_owed && (on || job->paused || job->aborts)) {
        lane->calls_owed = 0;
        later_schedule(&job->task.advance);
    }
    if (on ? lane_is_off(lane) : lane->phase == LANE_OFF && lane->calls_owed) {
        want_crew(lane, on);
        turn_on(lane);
    } else if (!on && lane->phase == LANE_ON) {
        want_crew(lane, false);
        lane->phase = LANE_TURNING_OFF;
        lane->counted = lane->calls_owed ? lane->counted : queue_next_arrival();
        lane->order = (struct order){.kind = ORDER_LANE_OFF, .slot = slot, .answered = on_answered};
        send_order(lane);
    } else if (lane->phase == LANE_SETTLING && job->aborts && !lane->cancelled) {
        lane->cancelled = true;
        lane->cancel = (struct order){.kind = ORDER_CANCEL, .slot = slot, .answered = on_cancel_answered};
        ring_send(lane->team, &lane->cancel);
    }
}

/* A crew takes calls of its own, so more may have settled than the lane's team has taken. */
static void settle_if_due(struct lane *lane)
{
    uint32_t settled = (uint32_t)__atomic_load_n(&lane_board(lane)->settled, __ATOMIC_ACQUIRE);
    if ((int32_t)(settled - lane->calls_taken) < 0)
        return;
    lane->calls_taken = settled;
    if (lane->job->run.call->crew)
        count_calls_owed(lane);
    lane_settle(lane);
}

void lanes_poll(void)
{
    lane_search_poll();
    for (int word = 0; word < WORKER_LANES / 64; word++) {
        for (uint64_t left = watched[word]; left; left &= left - 1) {
            struct lane *lane = lanes[64 * word + __builtin_ctzll(left)];
            if (lane->phase == LANE_SETTLING)
                settle_if_due(lane);
            job_peek(lane->job);
            if (lane->phase != LANE_SETTLING && job_awaited_round(lane->job) == JOB_ENDLESS)
                watched[word] &= ~(left & -left);
        }
    }
}

void lanes_count_usage(void)
{
    for (int i = 0; i < WORKER_LANES; i++)
        if (lanes[i])
            lane_count_usage(lanes[i]);
}

bool lanes_are_watched(void)
{
    return watched[0] || watched[1];
}

static bool is_called(const struct lane *lane)
{
    return lane->phase != LANE_OFF && (lane->phase != LANE_ON || is_written(lane, lane_calls(lane)));
}

bool lanes_were_called(void)
{
    for (int i = 0; i < WORKER_LANES; i++)
        if (lanes[i] && is_called(lanes[i]))
            return true;
    return false;
}

bool lanes_are_active(void)
{
    bool active = false;
    for (int i = 0; i < WORKER_LANES; i++) {
        if (!lanes[i])
            continue;
        lanes[i]->is_busy = lanes[i]->calls_seen != lane_calls(lanes[i]) || is_called(lanes[i]);
        active |= lanes[i]->is_busy;
        lanes[i]->calls_seen = lane_calls(lanes[i]);
    }
    lanes_share_seats(lanes);
    return active;
}

void lane_tell_state(const struct lane *lane)
{
    bool is_parked = lane->job->search ? !lane_search_is_awake() : told_parked;
    /* An exchange, for its full fence: a client that still reads READY has already rung where was_called
     * looks. */
    if (lane->header)
        (void)__atomic_exchange_n(&lane->header->state, is_parked ? LANE_PARKED : LANE_READY,
                                  __ATOMIC_SEQ_CST);
}

void lanes_set_parked(bool parked)
{
    told_parked = parked;
    for (int i = 0; i < WORKER_LANES; i++)
        if (lanes[i])
            lane_tell_state(lanes[i]);
}

void lane_tell_closed(struct lane *lane, enum error_code code, const char *text)
{
    if (!lane->header)
        return;
    text_format_error(lane->header->error, sizeof lane->header->error, code, text);
    __atomic_store_n(&lane->header->state, LANE_CLOSED, __ATOMIC_RELEASE);
    lane->header = NULL;
}

void lane_close(struct job *job)
{
    struct lane *lane = job->lane;
    struct error error;
    job->round = lane_calls(lane);
    if (job->fate == JOB_DONE)
        error_set(&error, ERROR_CANCELLED, "the lane was stopped");
    else
        job_get_error(job, &error);
    lane_tell_closed(lane, error.code, error.text);
    waiter_tell(&lane->opener, NULL, &error);
    delist(lane);
    region_release(lane->region);
    job->task.user->lanes--;
    stats.gauges.lanes--;
    job->lane = NULL;
    free(lane);
}
