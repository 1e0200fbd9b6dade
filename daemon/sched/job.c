/* Drives a job: job_advance looks at all that bears on it and takes the next step, however often it is
 * called. Every job ends in job_end, once. Loop thread. */
#include "daemon/sched/job.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/base/log.h"
#include "daemon/sched/job_search.h"
#include "daemon/sched/lane.h"

void job_move(struct job *job, enum job_state state)
{
    static const unsigned moves[] = {
        [JOB_OPENING] = 1 << JOB_QUEUED,
        [JOB_QUEUED] = 1 << JOB_ACTIVE | 1 << JOB_ENDED,
        [JOB_ACTIVE] = 1 << JOB_COPYING | 1 << JOB_ENDED,
        [JOB_COPYING] = 1 << JOB_ACTIVE,
        [JOB_ENDED] = 1 << JOB_RETIRED,
        [JOB_RETIRED] = 0,
    };
    assert(moves[job->state] >> state & 1);
    job->state = state;
}

static bool job_is_busy(const struct job *job)
{
    return job->state == JOB_OPENING || job->state == JOB_COPYING;
}

void job_get_error(const struct job *job, struct error *error)
{
    error_set(error, job->error_code, "%s", job->error_text ? job->error_text : "the job has ended");
}

bool job_is_unbounded(const struct job *job)
{
    return (job->rounds == JOB_ENDLESS || job->kind != JOB_FREE || job->paused) && !job->stop && !job->fate;
}

bool job_is_still(const struct job *job)
{
    return !job_is_busy(job) && (job->lane ? lane_is_off(job->lane) : job->run.state == RUN_IDLE);
}

uint64_t job_released_rounds(const struct job *job)
{
    return job->kind != JOB_FREE ? MIN(job->data_ready, job->rounds) : job->rounds;
}

static bool is_still(const struct task *task)
{
    return job_is_still(CONTAINER(task, struct job, task));
}

static bool owes_rounds(const struct task *task, uint64_t arrival)
{
    const struct job *job = CONTAINER(task, struct job, task);
    if (job->lane) /* its client may make a call at any time, unseen */
        return arrival == UINT64_MAX || lane_owes_calls(job->lane, arrival);
    return job->kind == JOB_GATED && !job->paused && !job->fate &&
           (job->round < job_released_rounds(job) || job_has_change_before(job, arrival)) && !task->stuck;
}

static bool withdraw(struct task *task)
{
    struct job *job = CONTAINER(task, struct job, task);
    if (job->kind == JOB_LANE || job->run.call->round || job->run.state == RUN_ACTIVE)
        return false;
    run_set_limit(&job->run, 0);
    return true;
}

static void describe(const struct task *task, bool to_owner, char *text, size_t size_bytes)
{
    const struct job *job = CONTAINER(task, struct job, task);
    const char *kind = job->lane               ? "a lane"
                       : !task->unbounded      ? "taking long"
                       : job->paused           ? "paused"
                       : job->kind != JOB_FREE ? "gated"
                                               : "endless";
    if (to_owner)
        snprintf(text, size_bytes, "job %" PRIu64 " (%s), which is %s", job->id, job->op->name, kind);
    else
        snprintf(text, size_bytes, "another user's job, which is %s", kind);
}

static uint64_t finished_rounds(const struct task *task)
{
    return CONTAINER(task, struct job, task)->round;
}

const struct task_rounds job_rounds = {is_still, owes_rounds, withdraw, describe, finished_rounds};

void job_decide(struct job *job, enum job_fate fate, enum error_code code, const char *text)
{
    if (job->fate)
        return;
    queue_set_unbounded(&job->task, false);
    job->fate = fate;
    job->error_code = code;
    job->error_text = text ? strdup(text) : NULL;
}

/* An ended job is dropped only once all who waited for it have their answer. */
static void job_retire(struct job *job)
{
    job_answer_waits(job);
    if (RB_EMPTY(&job->waits) && job->state != JOB_RETIRED)
        job_table_retire(job);
}

static void job_end(struct job *job)
{
    job_move(job, JOB_ENDED);
    job->ended_ns = loop_now_ns;
    if (job->fate == JOB_DONE && job->stop != JOB_STOP_DUE)
        job->fraction = 1;
    prepared_count_users(job->prepared, -1);
    job->task.user->jobs--;
    stats.gauges.jobs--;
    ++*(job->fate == JOB_DONE     ? &stats.counters.jobs_done
        : job->fate == JOB_FAILED ? &stats.counters.jobs_failed
                                  : &stats.counters.jobs_cancelled);
    if (job->kind != JOB_LANE)
        usage_add(&job->op->usage, 1, job->fate == JOB_FAILED, 0);
    tie_undo(&job->tie);
    waiter_tell(&job->runner, job, NULL);
    if (job->fate == JOB_FAILED)
        log_write(LOG_INFO,
                  &(struct log_subject){.job = job->id,
                                        .op = job->op->name,
                                        .user = job->task.user->name,
                                        .code = error_name(job->error_code)},
                  "job %" PRIu64 " failed: %s", job->id, job->error_text ? job->error_text : "");
    alarm_cancel(&job->timeout);
    if (job->lane)
        lane_close(job);
    for (int i = 0; job->live && i < job->prepared->use_count; i++)
        access_end(&job->live[i]);
    free(job->live);
    job_release_memory(job);
    job_drop_changes(job);
    queue_leave(&job->task);
    job_retire(job);
}

void job_end_after_round(struct job *job, enum job_fate fate, enum error_code code, const char *text)
{
    if (job_has_ended(job))
        return;
    job_decide(job, fate, code, text);
    job_update_limit(job);
    if (job_is_still(job) && loop_spend())
        job_end(job);
    else
        later_schedule(&job->task.advance);
}

void job_end_early(struct job *job, enum job_fate fate, enum error_code code, const char *format, ...)
{
    char text[ERROR_TEXT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (job_has_ended(job))
        return;
    /* A stop that is cut short leaves no whole round behind, so it does not end as done. */
    if (job->fate == JOB_DONE && job->stop == JOB_STOP_DUE)
        job->fate = JOB_UNDECIDED;
    job->aborts = true;
    run_cancel(&job->run);
    if (job->search)
        search_cancel(&job->search->search);
    job_end_after_round(job, fate, code, text);
}

static uint64_t limit_of(const struct job *job)
{
    if (job->fate || job->paused || (job->stop == JOB_STOP_DUE && job->kind == JOB_FREE) ||
        !job->task.begun || live_holds(&job->task))
        return 0;
    uint64_t limit = MIN(job_released_rounds(job), job_awaited_round(job));
    /* Large outputs are copied after every round, so that those of the last one are always at hand. */
    return job_copies_outputs(job) ? MIN(limit, job->round + 1) : limit;
}

void job_update_limit(struct job *job)
{
    if (job->run.state != RUN_IDLE)
        run_set_limit(&job->run, job->link_state == JOB_LINKED && !job->states_to_clear ? limit_of(job) : 0);
}

void job_set_round(struct job *job, uint64_t round, uint64_t tiles_beyond)
{
    job->has_outputs |= round != job->round && job->kind != JOB_LANE;
    job->round = round;
    for (int i = 0; i < job->task.use_count && job->started_ns; i++)
        if (job->task.uses[i].writes)
            job->task.uses[i].buffer->round = round;
    double fraction =
        ((double)round + (tiles_beyond ? (double)tiles_beyond / (double)job->prepared->round_tiles : 0)) /
        (double)job->rounds;
    job->fraction = MAX(job->fraction, MIN(fraction, 1));
}

void job_peek(struct job *job)
{
    if (job->lane) {
        job_set_round(job, lane_calls(job->lane), 0);
    } else if (job->run.state == RUN_ACTIVE) {
        uint64_t tiles = run_peek(&job->run, job->prepared->round_tiles);
        job_set_round(job, job->run.call->round, tiles);
    }
    if (job_awaited_round(job) <= job->round) {
        job_answer_waits(job);
        later_schedule(&job->task.advance);
    }
}

void job_mark_buffers(const struct job *job, bool whole)
{
    for (int i = 0; i < job->prepared->use_count; i++) {
        const struct prepared_use *use = &job->prepared->uses[i];
        struct buffer *buffer = use->buffer;
        struct extent all = {0, buffer->count};
        if (use->writes && whole && !use->reads)
            buffer_note_write(buffer, all, false);
        else if (use->writes && (!whole || extent_any(buffer->partial)))
            buffer->partial = all;
    }
}

void job_on_run_ended(struct run *run, enum outcome outcome, const char *message)
{
    struct job *job = CONTAINER(run, struct job, run);
    struct call *call = run->call;
    bool whole = outcome <= OUTCOME_FINISHED;
    char text[ERROR_TEXT_BYTES];
    call->input_bytes = 0;
    call->clear_bytes = 0;
    job_mark_buffers(job, whole);
    if (outcome == OUTCOME_FAILED) {
        snprintf(text, sizeof text, "%s: %.*s", job->op->name, OP_MESSAGE_BYTES, message);
        if (job->fate == JOB_DONE)
            job->fate = JOB_UNDECIDED;
        job_decide(job, JOB_FAILED, ERROR_BAD_ARGUMENT, text);
    } else if (outcome == OUTCOME_FINISHED || (whole && call->round == job->rounds)) {
        /* All its work is done, so a cancel or a timeout has come too late. */
        free(job->error_text);
        job->fate = JOB_UNDECIDED;
        job->stop = MIN(job->stop, JOB_STOP_ASKED);
        job_decide(job, JOB_DONE, ERROR_NONE, NULL);
    }
    if (whole && job_copies_outputs(job)) {
        job_fetch_outputs(job);
        return;
    }
    job_set_round(job, call->round, 0);
    later_schedule(&job->task.advance);
}

static void mark_unsaved(const struct job *job)
{
    for (int i = 0; i < job->prepared->use_count; i++)
        job->prepared->uses[i].buffer->unsaved |= job->prepared->uses[i].writes;
}

static void job_drive(struct job *job, bool change_waits)
{
    bool on = job->lane
                  ? !job->fate && !job->paused && !change_waits && job->task.begun && !live_holds(&job->task)
                  : limit_of(job) > job->round;
    job_update_limit(job);
    bool starts = on && job_is_still(job);
    if (starts && !job_load(job))
        return;
    if (starts)
        mark_unsaved(job);
    if (job->lane)
        lane_drive(job, on);
    else if (starts && job->search)
        job_search_start(job);
    else if (starts)
        run_set_limit(&job->run, limit_of(job));
}

void job_advance(struct later *later)
{
    struct job *job = CONTAINER(later, struct job, task.advance);
    struct error error;
    if (job_has_ended(job))
        job_retire(job);
    if (job_is_busy(job) || job_has_ended(job))
        return;
    if (job->lane)
        job_peek(job);
    bool change_waits = job_apply_changes(job);
    if (job->stop == JOB_STOP_DUE &&
        (job->kind != JOB_GATED || job->paused || job->round >= job_released_rounds(job)))
        job_decide(job, JOB_DONE, ERROR_NONE, NULL);
    if (!job->fate && job_awaited_round(job) <= job->round)
        job_answer_waits(job);
    live_take_turn(&job->task);
    if (!job->task.begun && queue_check_task(&job->task, &error))
        job_decide(job, JOB_FAILED, error.code, error.text);
    if (!job->task.begun && !job->fate && !job->paused && queue_begin(&job->task) &&
        job->state == JOB_QUEUED) {
        job_move(job, JOB_ACTIVE);
        job->started_ns = loop_now_ns;
        job_set_round(job, 0, 0);
    }
    if (job->state == JOB_ACTIVE)
        job_drive(job, change_waits);
    if (job_is_still(job) && job->fate)
        job_end(job);
}
