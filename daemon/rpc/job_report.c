/* Describes jobs: serves progress and job.list, and packs the result of run. Loop thread. */
#include "daemon/rpc/job_report.h"

#define PROGRESS_KEYS 17
#define PROGRESS_BYTES 256

struct job *job_find_param(const struct request *request, const struct params *params, struct error *error)
{
    uint64_t id = 0;
    return param_uint(params, KEY_JOB, 0, UINT64_MAX, &id, error) ? NULL : job_find(request->peer, id, error);
}

static const char *state_of(const struct job *job)
{
    if (job_has_ended(job))
        return job->fate == JOB_DONE ? "done" : job->fate == JOB_FAILED ? "failed" : "cancelled";
    if (job->paused && job_is_still(job))
        return "paused";
    if (!job->started_ns || (job->kind == JOB_FREE && !job->round && job->run.state == RUN_WAITING))
        return "queued";
    return job->kind != JOB_FREE && (job->kind == JOB_LANE || job->round >= job->data_ready) ? "waiting"
                                                                                             : "running";
}

static void job_pack_outputs(msgpack_packer *packer, const struct job *job)
{
    if (job->report) {
        msgpack_pack_bin_body(packer, job->outputs, job->output_bytes);
        return;
    }
    msgpack_pack_map(packer, (size_t)job->output_count);
    for (int i = 0; i < job->output_count; i++) {
        const struct job_output *form = &job->output_forms[i];
        const struct field *field = &job->op->signature.fields[form->field];
        if (form->shape.rank == 0) {
            msgpack_pack_str_with_body(packer, field->name, field->name_length);
            pack_number(packer, number_load(form->dtype, job->outputs + form->offset));
        } else {
            pack_key_array(packer, field->name, field->name_length, form->dtype, &form->shape,
                           form->size_bytes);
            msgpack_pack_bin_body(packer, job->outputs + form->offset, form->size_bytes);
        }
    }
}

static bool is_scalar(const struct field *field)
{
    return (field->kind == FIELD_PARAM && !field->is_name) || field->kind == FIELD_STEER;
}

static void pack_args(msgpack_packer *packer, const struct job *job)
{
    const struct signature *signature = &job->op->signature;
    size_t count = 0;
    for (int i = 0; i < signature->field_count; i++)
        count += is_scalar(&signature->fields[i]);
    msgpack_pack_map(packer, count);
    for (int i = 0; i < signature->field_count; i++) {
        if (!is_scalar(&signature->fields[i]))
            continue;
        const char *word = signature_word(signature, i, job->scalars[i]);
        pack_text(packer, signature->fields[i].name);
        if (word)
            pack_text(packer, word);
        else
            pack_number(packer, number_load(job->dtypes[i], &job->scalars[i]));
    }
}

static void pack_timings(msgpack_packer *packer, const struct job *job)
{
    uint64_t last_ns = job_has_ended(job) ? job->ended_ns : loop_now_ns,
             started_ns = job->started_ns ? job->started_ns : last_ns;
    pack_key_uint(packer, "queued_us", (started_ns - job->arrived_ns) / 1000);
    pack_key_uint(packer, "elapsed_us", (last_ns - started_ns) / 1000);
}

static void job_pack_report(msgpack_packer *packer, const struct job *job, const struct user *asker)
{
    if (job->report) {
        msgpack_pack_bin_body(packer, job->report, job->report_bytes);
        return;
    }
    pack_key_uint(packer, "job", job->id);
    pack_key_text(packer, "op", job->op->name);
    pack_key_text(packer, "owner", job->task.user->name);
    pack_key_uint(packer, "pid", (uint64_t)job->pid);
    pack_key_text(packer, "state", state_of(job));
    pack_key_uint(packer, "round", job->round);
    pack_text(packer, "rounds");
    msgpack_pack_int64(packer, (int64_t)job->rounds);
    pack_text(packer, "fraction");
    if (job->rounds == JOB_ENDLESS)
        msgpack_pack_nil(packer);
    else
        msgpack_pack_double(packer, job->fraction);
    pack_key_bool(packer, "gated", job->kind != JOB_FREE);
    pack_key_bool(packer, "lane", job->kind == JOB_LANE);
    pack_key_text(packer, "priority", job_priorities[job->run.call->priority]);
    pack_text(packer, "flags");
    msgpack_pack_map(packer, 3);
    pack_key_uint(packer, "data_ready", job->data_ready);
    pack_key_uint(packer, "pause", job->paused);
    pack_key_uint(packer, "stop", job->stop != JOB_GOES_ON);
    pack_text(packer, "args");
    pack_args(packer, job);
    pack_text(packer, "buffers");
    msgpack_pack_array(packer, (size_t)job->task.use_count);
    for (int i = 0; i < job->task.use_count; i++)
        pack_text(packer, name_format(&job->task.uses[i].buffer->name, asker, (char[NAME_FULL_BYTES]){0}));
    pack_text(packer, "error");
    pack_error(packer, job_has_ended(job) ? job->error_code : ERROR_NONE,
               job->error_text ? job->error_text : "the job has ended");
    pack_timings(packer, job);
}

struct writing {
    FILE *file;
    size_t size_bytes;
};

static int write_bytes(void *context, const char *bytes, size_t length)
{
    struct writing *writing = context;
    writing->size_bytes += length;
    return !writing->file || !length || fwrite(bytes, length, 1, writing->file) ? 0 : -1;
}

size_t job_write_report(FILE *file, const struct job *job, bool outputs)
{
    struct writing writing = {file, 0};
    if (!outputs)
        job_pack_report(&(msgpack_packer){&writing, write_bytes}, job, job->task.user);
    else if (job->has_outputs)
        job_pack_outputs(&(msgpack_packer){&writing, write_bytes}, job);
    return writing.size_bytes;
}

size_t job_count_report_values(const struct job *job)
{
    if (job->report)
        return job->report_values;
    size_t values = 2 * (size_t)PROGRESS_KEYS + 7 + (size_t)job->task.use_count;
    for (int i = 0; i < job->op->signature.field_count; i++)
        values += is_scalar(&job->op->signature.fields[i]) ? 2 : 0;
    return values;
}

static void pack_progress(msgpack_packer *packer, const struct job *job, const struct user *asker,
                          bool with_outputs)
{
    msgpack_pack_map(packer, PROGRESS_KEYS + (size_t)with_outputs);
    job_pack_report(packer, job, asker);
    if (!with_outputs)
        return;
    pack_text(packer, "outputs");
    if (job->has_outputs && job->task.user == asker)
        job_pack_outputs(packer, job);
    else
        msgpack_pack_nil(packer);
}

int job_answer_progress(struct request *request, void *result, struct error *error)
{
    const struct job *job = result;
    if (job->has_outputs && request_check_room(request, job->output_bytes, error))
        return -1;
    pack_progress(request_answer(request), job, request->peer->user, true);
    return 0;
}

int job_answer_run(struct request *request, void *result, struct error *error)
{
    const struct job *job = result;
    if (job->fate != JOB_DONE) {
        job_get_error(job, error);
        return -1;
    }
    msgpack_packer *packer = request_answer(request);
    pack_run_start(packer, job->id);
    if (job->has_outputs)
        job_pack_outputs(packer, job);
    else
        msgpack_pack_nil(packer);
    return 0;
}

int serve_progress(struct request *request, const struct params *params, struct error *error)
{
    struct job *job = job_find_param(request, params, error);
    if (!job)
        return -1;
    job_peek(job);
    return job_answer_progress(request, job, error);
}

static bool is_listed(const struct job *job, const struct peer *peer, bool unfinished)
{
    return (job->task.user == peer->user || peer->admin) && !(unfinished && job_has_ended(job));
}

int serve_job_list(struct request *request, const struct params *params, struct error *error)
{
    const struct peer *peer = request->peer;
    uint64_t after = 0, limit = UINT64_MAX;
    size_t count = 0, values = 0;
    bool unfinished = false;
    if (param_bool(params, KEY_UNFINISHED, &unfinished, error) ||
        param_uint(params, KEY_AFTER, 0, INT64_MAX, &after, error) ||
        param_uint(params, KEY_LIMIT, 1, WIRE_MAX_PAGE, &limit, error))
        return -1;
    struct job *first = job_after(after);
    for (struct job *job = first; job && count < limit && values < WIRE_MAX_VALUES;
         job = TAILQ_NEXT(job, link)) {
        if (!is_listed(job, peer, unfinished))
            continue;
        job_peek(job);
        count++;
        values += job_count_report_values(job);
    }
    if (values > WIRE_MAX_VALUES - 8)
        return error_set(error, ERROR_LIMIT,
                         "the jobs are too many for one reply; ask for pages, with limit and after%s",
                         unfinished ? "" : ", or for the unfinished ones");
    if (request_check_room(request, count * PROGRESS_BYTES, error))
        return -1;
    msgpack_packer *packer = request_answer(request);
    msgpack_pack_array(packer, count);
    for (const struct job *job = first; count; job = TAILQ_NEXT(job, link)) {
        if (is_listed(job, peer, unfinished)) {
            pack_progress(packer, job, peer->user, false);
            count--;
        }
    }
    return 0;
}
