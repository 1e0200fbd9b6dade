/* Makes a job from a prepared program, and admits it. Loop thread. */
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/base/spares.h"
#include "daemon/sched/job.h"

const char *const job_priorities[] = {"high", "normal", "low", NULL};

void job_take_scalars(struct job *job)
{
    for (int i = 0; i < job->op->signature.field_count; i++) {
        job->dtypes[i] = (uint8_t)job->prepared->binding.fields[i].dtype;
        job->scalars[i] = job->prepared->binding.fields[i].value;
    }
}

void job_gather_uses(struct job *job)
{
    job->task.use_count = job->prepared->use_count;
    for (int i = 0; i < job->task.use_count; i++) {
        const struct prepared_use *use = &job->prepared->uses[i];
        job->task.uses[i] = (struct use){.buffer = use->buffer, .writes = use->writes};
    }
}

static void describe_outputs(struct job *job, const struct prepared *prepared)
{
    EACH_FIELD (i, prepared->outputs) {
        const struct bound_field *bound = &prepared->binding.fields[i];
        job->output_forms[job->output_count++] = (struct job_output){
            (uint8_t)i, (uint8_t)bound->dtype, (uint32_t)(prepared->offsets[i] - prepared->output_offset),
            (uint32_t)bound->size_bytes, bound->shape};
    }
}

static struct job *allocate(struct prepared *prepared)
{
    size_t small_bytes = OP_MESSAGE_BYTES;
    if (!prepared->is_lane && prepared->input_bytes <= CALL_SMALL_BYTES)
        small_bytes = MAX(small_bytes, prepared->input_bytes);
    if (!prepared->is_lane && prepared->output_bytes <= CALL_SMALL_BYTES)
        small_bytes = MAX(small_bytes, prepared->output_bytes);
    size_t scalars_at = sizeof(struct job) + (size_t)prepared->use_count * sizeof(struct use);
    size_t forms_at = scalars_at + (size_t)prepared->op->signature.field_count * sizeof(uint64_t);
    size_t call_at =
        ROUND_UP(forms_at + (size_t)__builtin_popcount(prepared->outputs) * sizeof(struct job_output), 16);
    size_t size_bytes = call_at + MAX(prepared_call_bytes(prepared) + small_bytes, sizeof(struct call));
    char *memory = spares_take(SPARE_JOB, size_bytes);
    struct job *job = (struct job *)memory;
    if (!job)
        return NULL;
    *job = (struct job){
        .task = {.advance.run = job_advance, .rounds = &job_rounds, .uses = (struct use *)(job + 1)},
        .op = prepared->op,
        .prepared = prepared,
        .scalars = (uint64_t *)(memory + scalars_at),
        .run = {.call = (struct call *)(memory + call_at),
                .outputs = memory + call_at + prepared_call_bytes(prepared),
                .ended = job_on_run_ended},
        .output_bytes = prepared->output_bytes,
        .output_forms = (struct job_output *)(memory + forms_at),
        .size_bytes = size_bytes,
    };
    job->outputs = job->run.outputs;
    STAILQ_INIT(&job->changes);
    prepared->references++;
    prepared->op->references++;
    return job;
}

static void on_timeout(void *context)
{
    struct job *job = context;
    job->timeout = NULL;
    job_end_early(job, JOB_FAILED, ERROR_TIMEOUT, "job %" PRIu64 " outlasted its timeout_ms", job->id);
}

static int check_admission(const struct prepared *prepared, const struct user *user, bool live,
                           struct error *error)
{
    if (user->jobs >= (uint64_t)config.user_jobs) {
        stats.counters.refused_jobs++;
        return error_set(error, ERROR_LIMIT,
                         "you have %" PRIu64 " unfinished jobs; wait for some, or have user_jobs raised",
                         user->jobs);
    }
    for (int i = 0; i < prepared->use_count && !live; i++)
        if (queue_check(prepared->uses[i].buffer, prepared->uses[i].writes, user, error))
            return -1;
    return 0;
}

struct job *job_make(struct prepared *prepared, const struct job_options *options, const struct peer *peer,
                     struct error *error)
{
    if (check_admission(prepared, peer->user, options->live, error))
        return NULL;
    struct job *job = allocate(prepared);
    if (!job) {
        text_no_memory(error, "this job");
        return NULL;
    }
    job->task.user = job->run.user = peer->user;
    job->run.usage = &prepared->op->usage;
    job->pid = peer->pid;
    job->state = prepared->is_lane ? JOB_OPENING : JOB_QUEUED;
    job->kind = prepared->is_lane ? JOB_LANE : options->gated ? JOB_GATED : JOB_FREE;
    job->rounds = prepared->is_lane ? JOB_ENDLESS : options->rounds;
    job->arrived_ns = loop_now_ns;
    describe_outputs(job, prepared);
    job_take_scalars(job);
    bool is_live = options->live && prepared->use_count;
    if (is_live)
        job->live = calloc((size_t)prepared->use_count, sizeof *job->live);
    else
        job_gather_uses(job);
    prepared_write_call(prepared, job->run.call);
    job->run.call->priority = (uint8_t)options->priority;
    job->run.call->owner = peer->user->uid;
    job->run.call->limit = options->rounds;
    if (options->timeout_ms)
        job->timeout = alarm_start(options->timeout_ms, on_timeout, job);
    if ((((options->timeout_ms && !job->timeout) || (is_live && !job->live)) &&
         text_no_memory(error, "this job")) ||
        job_make_memory(job, prepared->is_small && options->rounds == 1 && job->kind != JOB_GATED, error)) {
        job_discard(job);
        return NULL;
    }
    return job;
}

void job_discard(struct job *job)
{
    alarm_cancel(&job->timeout);
    free(job->live);
    job_release_memory(job);
    job_free(job);
}

static void on_held(struct access *access)
{
    struct job *job = access->context;
    if (job->prepared->buffer_changes != buffer_changes())
        job->link_state = JOB_UNBOUND;
    job->task.ungranted = 0;
    later_schedule(&job->task.advance);
}

static void on_refused(struct access *access, const struct error *error)
{
    job_end_early(access->context, JOB_FAILED, error->code, "%s", error->text);
}

/* A live run begins once it holds all its buffers. */
static void start_holding(struct job *job)
{
    const struct prepared *prepared = job->prepared;
    *job->live = (struct access){.begin = on_held, .refuse = on_refused, .context = job};
    for (int i = 0; i < prepared->use_count; i++)
        job->live[i].use =
            (struct use){.buffer = prepared->uses[i].buffer, .writes = prepared->uses[i].writes};
    job->task.ungranted = 1;
    access_start_together(job->live, prepared->use_count, job->task.user);
}

void job_admit(struct job *job, uint64_t id)
{
    job->id = id;
    prepared_count_users(job->prepared, 1);
    job->task.user->jobs++;
    stats.counters.jobs_accepted++;
    stats.gauges.jobs++;
    job_table_add(job);
    job->task.unbounded = job_is_unbounded(job);
    queue_enter(&job->task);
    if (job->live)
        start_holding(job);
}

static void cut_job(struct tie *tie)
{
    struct job *job = CONTAINER(tie, struct job, tie);
    job_end_early(job, JOB_CANCELLED, ERROR_CANCELLED, "%s",
                  job->kind == JOB_LANE ? "the lane's connection has ended"
                                        : "the client that ran it is gone");
}

void job_tie(struct job *job, struct peer *peer)
{
    tie_make(job->kind == JOB_LANE ? &peer->belongings : &peer->listeners, &job->tie, cut_job);
}
