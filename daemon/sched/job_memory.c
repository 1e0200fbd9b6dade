/* A job's device memory, and the arrays that are too large to travel with its call and its report. Loop
 * thread. */
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/device/move.h"
#include "daemon/sched/job_search.h"

/* Outputs count twice, since one round's are kept while the next one's arrive. */
static int charge_inline(struct job *job, uint64_t input_bytes, struct error *error)
{
    struct user *user = job->task.user;
    uint64_t size_bytes = input_bytes + (job_copies_outputs(job) ? 2 * job->output_bytes : 0);
    if (user->inline_bytes + size_bytes > JOB_MAX_INLINE_BYTES_FOR_USER) {
        stats.counters.refused_inline_bytes++;
        return error_set(error, ERROR_LIMIT,
                         "your unfinished jobs hold %" PRIu64
                         " bytes of inline arrays and outputs; wait for some, or use buffers",
                         user->inline_bytes);
    }
    user->inline_bytes += job->inline_bytes = size_bytes;
    return 0;
}

int job_make_memory(struct job *job, bool is_express, struct error *error)
{
    const struct prepared *prepared = job->prepared;
    struct call *call = job->run.call;
    job->states_to_clear = prepared->own_states;
    if (job_copies_outputs(job))
        job->outputs = NULL;
    if (job->op->is_search)
        return charge_inline(job, prepared->input_bytes + prepared->constant_bytes, error) ||
               job_search_make(job, error);
    if (prepared->constants | prepared->own_states) {
        job->own = allocation_make(job->task.user, prepared->own_bytes, prepared->constant_bytes, error);
        if (!job->own)
            return -1;
    }
    if (is_express)
        return 0;
    if (job_copies_outputs(job)) {
        call->output_bytes = 0;
        call->publishes = true;
    }
    if (job->kind != JOB_LANE && call->input_bytes > CALL_SMALL_BYTES)
        call->input_bytes = 0;
    uint64_t copied_bytes = prepared->input_bytes - call->input_bytes;
    job->area = allocation_make(job->task.user, prepared->area_bytes, copied_bytes, error);
    return job->area ? charge_inline(job, copied_bytes, error) : -1;
}

char *job_inline_arrays(const struct job *job)
{
    if (job->search)
        return job->kind == JOB_LANE ? job->search->constants : job->search->inputs;
    const struct allocation *allocation = job->kind == JOB_LANE ? job->own : job->area;
    return allocation && allocation->data ? allocation->data : job->run.outputs;
}

void job_release_memory(struct job *job)
{
    job->task.user->inline_bytes -= job->inline_bytes;
    allocation_release(job->area);
    allocation_release(job->own);
    allocation_release(job->image);
    allocation_release(job->old_area);
    job_search_release(job);
    prepared_release(job->prepared);
    free(job->arriving);
    free(job->move);
    job->prepared = NULL;
}

void job_unlink(struct job *job)
{
    allocation_release(job->image);
    allocation_release(job->prepared->image);
    job->image = job->prepared->image = NULL;
    if (job->link_state == JOB_LINKED)
        job->link_state = JOB_UNLINKED;
}

void job_replace_area(struct job *job, struct allocation *area)
{
    const struct prepared *prepared = job->prepared;
    struct call *call = job->run.call;
    struct allocation *old = job->area;
    if (!prepared->op->builtin && !prepared->graph) { /* its scratch starts as zeros again */
        if (!call->clear_bytes)
            call->clear_offset = (uint32_t)(prepared->output_offset + prepared->output_bytes);
        call->clear_bytes = prepared->area_bytes - call->clear_offset;
    }
    if (!area)
        return;
    job->area = area;
    if (old && old->data) {
        area->data = old->data;
        area->data_bytes = old->data_bytes;
        old->data = NULL;
    } else if (allocation_address(old) && job->kind != JOB_LANE && !job->old_area) {
        job->old_area = old;
        return;
    }
    allocation_release(old);
}

static void on_loaded(void *context)
{
    struct job *job = context;
    job_move(job, JOB_ACTIVE);
    later_schedule(&job->task.advance);
}

static bool job_fail(struct job *job, const struct error *error)
{
    job_decide(job, JOB_FAILED, error->code, error->text);
    return false;
}

static bool wait_for_copy(struct job *job)
{
    job_move(job, JOB_COPYING);
    return false;
}

static bool place_all(struct job *job)
{
    struct allocation *all[] = {job->area, job->own, job->image};
    struct error error;
    for (size_t i = 0; i < sizeof all / sizeof all[0]; i++) {
        if (all[i] && !allocation_place(all[i], job_is_unbounded(job), on_loaded, job))
            return wait_for_copy(job);
        if (all[i] && !all[i]->block.address) {
            heap_explain(&all[i]->block, "the job's arrays and scratch", &error);
            return job_fail(job, &error);
        }
    }
    return true;
}

static bool job_link(struct job *job)
{
    struct prepared *prepared = job->prepared;
    struct error error;
    if (prepared->image && !job->image) {
        job->image = prepared->image;
        job->image->references++;
    } else if (prepared->graph && !job->image) {
        uint64_t size_bytes = graph_image_bytes(prepared);
        job->image = allocation_make(job->task.user, size_bytes, size_bytes, &error);
        if (!job->image)
            return job_fail(job, &error);
    }
    if (!place_all(job))
        return false;
    uint64_t own = allocation_address(job->own), image = allocation_address(job->image);
    prepared_link(prepared, job->run.call, job->scalars, allocation_address(job->area), own, image);
    if ((job->lane ? job->run.call->limit : job->rounds) > 1) /* a crew runs a single round */
        job->run.call->crew = 0;
    if (job->image && job->image->data)
        graph_write_image(prepared, job->image->data, own, image);
    if (job->area && job->area->block.zeroed && job->kind != JOB_LANE)
        job->run.call->clear_bytes = 0;
    if (job->area)
        job->area->block.zeroed = false;
    job->link_state = JOB_LINKED;
    return true;
}

static void on_area_moved(void *context)
{
    struct job *job = context;
    allocation_release(job->old_area);
    job->old_area = NULL;
    on_loaded(job);
}

/* Starts the next copy within the card. */
static bool start_move(struct job *job)
{
    const struct prepared *prepared = job->prepared;
    if (!job->move)
        job->move = malloc(sizeof *job->move);
    if (!job->move)
        return job_fail(job, &(struct error){ERROR_NO_MEMORY, "the daemon has no memory for this job"});
    if (job->old_area) {
        move_start(job->move, job->area->block.address, job->old_area->block.address,
                   prepared->output_offset + prepared->output_bytes, on_area_moved, job);
        return wait_for_copy(job);
    }
    int port = __builtin_ctz(job->states_to_clear);
    job->states_to_clear &= job->states_to_clear - 1;
    move_start(job->move,
               graph_address(prepared, (struct location){AT_PORT, port, 0}, allocation_address(job->own), 0),
               0, prepared->binding.fields[port].size_bytes, on_loaded, job);
    return wait_for_copy(job);
}

bool job_load(struct job *job)
{
    if ((job->link_state == JOB_UNBOUND && !job_rebind_or_fail(job, job->op)) ||
        (job->link_state == JOB_UNLINKED && !job_link(job)))
        return false;
    if (!allocation_fill(job->area, on_loaded, job) || !allocation_fill(job->own, on_loaded, job) ||
        !allocation_fill(job->image, on_loaded, job))
        return wait_for_copy(job);
    if (job->old_area || job->states_to_clear)
        return start_move(job);
    if (job->image && !job->own && !job->prepared->image) {
        job->prepared->image = job->image;
        job->image->references++;
    }
    if (job_copies_outputs(job) && !job->arriving)
        job->arriving = malloc(job->output_bytes);
    return !job_copies_outputs(job) || job->arriving ||
           job_fail(job, &(struct error){ERROR_NO_MEMORY, "the daemon has no memory for the job's outputs"});
}

static void on_fetched(void *context)
{
    struct job *job = context;
    free(job->outputs);
    job->outputs = job->arriving;
    job->arriving = NULL;
    job_set_round(job, job->run.call->round, 0);
    on_loaded(job);
}

void job_fetch_outputs(struct job *job)
{
    job_move(job, JOB_COPYING);
    if (job->search)
        on_fetched(job);
    else
        allocation_copy(job->area, job->run.call->output_offset, job->arriving, job->output_bytes, on_fetched,
                        job);
}
