/* Gives a job new arguments, new forms of its buffers, or a new program, between two rounds. Loop thread. */
#include <stdlib.h>

#include "daemon/sched/job.h"
#include "daemon/sched/job_search.h"

void job_rebinding_drop(struct job_rebinding *rebinding)
{
    prepared_release(rebinding->prepared);
    allocation_release(rebinding->area);
    free(rebinding->uses);
    *rebinding = (struct job_rebinding){0};
}

static int make_room(const struct job *job, struct job_rebinding *rebinding, struct error *error)
{
    const struct prepared *prepared = rebinding->prepared;
    if (job->area ? job->area->size_bytes < prepared->area_bytes : !prepared->is_small && !job->search) {
        rebinding->area = allocation_make(job->task.user, prepared->area_bytes, 0, error);
        if (!rebinding->area)
            return -1;
    }
    if (prepared->op == job->op)
        return 0;
    rebinding->uses = calloc((size_t)prepared->use_count + 1, sizeof *rebinding->uses);
    return rebinding->uses ? 0 : text_no_memory(error, "this job");
}

/* The signature of index.search does not know the index's dims and fields. */
static int check_search(const struct job *job, const struct prepared *prepared, struct error *error)
{
    const struct index *index = job->search ? job->search->search.index : NULL;
    return index ? search_bind(&(struct index_search){0}, index, &prepared->binding, error) : 0;
}

int job_rebind(const struct job *job, struct op *op, struct job_rebinding *rebinding, struct error *error)
{
    *rebinding = (struct job_rebinding){
        .prepared = prepared_again(job->prepared, op, job->steered, job->scalars, error)};
    if (rebinding->prepared && !check_search(job, rebinding->prepared, error) &&
        !make_room(job, rebinding, error))
        return 0;
    job_rebinding_drop(rebinding);
    return -1;
}

/* The job queues anew, on the buffers of its new program. */
static void change_program(struct job *job, struct use *uses)
{
    queue_leave(&job->task);
    op_release(job->op);
    job->op = job->prepared->op;
    job->op->references++;
    job->run.usage = &job->op->usage;
    if (job->task.uses != (struct use *)(job + 1))
        free(job->task.uses);
    job->task.uses = uses;
    job->task.stuck = job->task.overstays = false;
    job->task.first_released = NULL;
    job_gather_uses(job);
    queue_enter(&job->task);
}

void job_adopt(struct job *job, struct job_rebinding *rebinding)
{
    prepared_count_users(job->prepared, -1);
    prepared_release(job->prepared);
    job->prepared = rebinding->prepared;
    prepared_count_users(job->prepared, 1);
    job_take_scalars(job);
    job_replace_area(job, rebinding->area);
    job_unlink(job);
    job->link_state = JOB_UNLINKED;
    if (rebinding->uses)
        change_program(job, rebinding->uses);
    *rebinding = (struct job_rebinding){0};
}

bool job_rebind_or_fail(struct job *job, struct op *op)
{
    struct job_rebinding rebinding;
    struct error error;
    if (job_rebind(job, op, &rebinding, &error)) {
        error_prefix(&error, op->name);
        job_decide(job, JOB_FAILED, error.code, error.text);
        return false;
    }
    job_adopt(job, &rebinding);
    return true;
}
