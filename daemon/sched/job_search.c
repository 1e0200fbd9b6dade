/* Makes the rounds of a job into searches. Loop thread. */
#include "daemon/sched/job_search.h"

#include <stdlib.h>

static struct job *job_of(struct index_search *search)
{
    return CONTAINER(search, struct job_search, search)->job;
}

static enum job_fate fate_of(const struct error *error)
{
    return error->code == ERROR_CANCELLED ? JOB_CANCELLED : JOB_FAILED;
}

static void on_lost(struct index_search *search, const struct error *error)
{
    job_end_early(job_of(search), fate_of(error), error->code, "%s", error->text);
}

static void on_ended(struct index_search *search, const struct error *error)
{
    struct job *job = job_of(search);
    if (error && error->code)
        job_decide(job, fate_of(error), error->code, error->text);
    if (job->lane) {
        lane_search_on_ended(job->lane, !error);
        return;
    }
    if (!error && job->search->outputs)
        memcpy(job->outputs, job->search->outputs, job->output_bytes);
    job->run.state = RUN_IDLE;
    job->run.call->round += !error;
    job_on_run_ended(&job->run, error ? OUTCOME_CANCELLED : OUTCOME_HALTED, NULL);
}

int job_search_make(struct job *job, struct error *error)
{
    const struct prepared *prepared = job->prepared;
    struct peer peer = {.user = prepared->user, .admin = prepared->admin};
    struct index *index = index_find(&peer, &prepared->named, INDEX_READ, error);
    if (!index)
        return error_prefix(error, job->op->name);
    uint64_t output_bytes = job_copies_outputs(job) ? 0 : prepared->output_bytes;
    struct job_search *own =
        malloc(sizeof *own + prepared->input_bytes + output_bytes + prepared->constant_bytes);
    if (!own)
        return text_no_memory(error, "this job");
    *own =
        (struct job_search){.search = {.user = prepared->user,
                                       .priority = job->run.call->priority,
                                       .ended = on_ended,
                                       .lost = on_lost},
                            .job = job,
                            .outputs = job_copies_outputs(job) ? NULL : own->inputs + prepared->input_bytes,
                            .constants = own->inputs + prepared->input_bytes + output_bytes};
    memset(own->inputs + prepared->input_bytes, 0, output_bytes);
    job->search = own;
    search_open(&own->search, index);
    return search_bind(&own->search, index, &prepared->binding, error) ? error_prefix(error, job->op->name)
                                                                       : 0;
}

void job_search_start(struct job *job)
{
    const struct prepared *prepared = job->prepared;
    struct job_search *own = job->search;
    struct error error;
    /* A buffer that has been replaced may have another shape. */
    if (search_bind(&own->search, own->search.index, &prepared->binding, &error)) {
        error_prefix(&error, job->op->name);
        on_ended(&own->search, &error);
        return;
    }
    for (int i = 0; i < SEARCH_ARRAYS; i++) {
        struct search_array *array = &own->search.arrays[i];
        int field = search_signature.arrays[i];
        uint64_t offset = prepared->offsets[field];
        if (prepared->buffers[field])
            array->address = prepared->buffers[field]->block.address;
        else if (prepared->outputs >> field & 1)
            array->host = (own->outputs ? own->outputs : job->arriving) + offset - prepared->output_offset;
        else
            array->host = (prepared->constants >> field & 1 ? own->constants : own->inputs) + offset;
    }
    if (!job->lane)
        job->run.state = RUN_ACTIVE;
    search_start(&own->search);
}

void job_search_release(struct job *job)
{
    if (job->search)
        search_close(&job->search->search);
    free(job->search);
    job->search = NULL;
}
