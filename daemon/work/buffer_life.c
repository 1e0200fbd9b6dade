/* Makes and deletes buffers, each as an access that writes. Loop thread. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/net/method.h"
#include "daemon/state/missing.h"
#include "daemon/work/buffer.h"
#include "daemon/work/job.h"

/* The worker clears new memory, since the runtime's own way waits for a free SM. */
struct clearing {
    struct run run;
    struct buffer *buffer;
    struct call call;
};

static void end_making(struct buffer *buffer, const struct error *error)
{
    free(buffer->clearing);
    buffer->clearing = NULL;
    if (error) {
        buffer->unmade = true;
        buffer_take_name(buffer);
        request_fail(&buffer->maker, error);
    } else {
        request_succeed(&buffer->maker);
    }
    access_end(&buffer->making);
}

static void on_cleared(struct run *run, enum outcome outcome, const char *message)
{
    (void)outcome, (void)message;
    end_making(CONTAINER(run, struct clearing, run)->buffer, NULL);
}

static void on_allocated(struct block *block)
{
    struct buffer *buffer = CONTAINER(block, struct buffer, block);
    struct clearing *clearing = buffer->clearing;
    struct error error;
    if (!block->address) {
        char what[WIRE_MAX_NAME + sizeof "buffer ''"];
        snprintf(what, sizeof what, "buffer '%s'", buffer->name);
        heap_explain(block, what, &error);
        end_making(buffer, &error);
    } else if (block->zeroed) {
        end_making(buffer, NULL);
    } else {
        clearing->buffer = buffer;
        clearing->call = (struct call){.area = block->address,
                                       .clear_bytes = block->size_bytes,
                                       .size_bytes = offsetof(struct call, words),
                                       .priority = PRIORITY_HIGH,
                                       .publishes = true};
        clearing->run = (struct run){.user = buffer->owner, .call = &clearing->call, .ended = on_cleared};
        run_set_limit(&clearing->run, 1);
    }
}

static void begin_making(struct access *access)
{
    struct buffer *buffer = access->use.buffer;
    if (heap_allocate(&buffer->block, buffer->size_bytes, true, on_allocated))
        on_allocated(&buffer->block);
}

struct buffer *buffer_create(const struct buffer *model, const struct request *request, struct error *error)
{
    struct user *owner = model->owner;
    if (owner->buffers >= BUFFER_MAX_FOR_USER) {
        stats.counters.refused_buffers++;
        error_set(error, ERROR_LIMIT, "you already have %u buffers; delete one", BUFFER_MAX_FOR_USER);
        return NULL;
    }
    struct buffer *buffer = calloc(1, sizeof *buffer);
    struct clearing *clearing = malloc(sizeof *clearing);
    if (!buffer || !clearing) {
        error_set(error, ERROR_NO_MEMORY, "the daemon has no memory for a buffer");
        goto free_memory;
    }
    memcpy(buffer, model, offsetof(struct buffer, named));
    buffer->references = 1; /* so that taking the name back does not end it */
    if (buffer_give_name(buffer, error))
        goto free_memory;
    if (user_charge_device(owner, buffer->size_bytes, error))
        goto take_name;
    kept_make_way(buffer);
    missing_forget(owner, buffer->name);
    owner->buffers++;
    buffer->references--;
    buffer->unsaved = true;
    buffer->clearing = clearing;
    buffer->block.user = owner;
    order_queue_init(&buffer->order);
    if (request)
        request_keep(&buffer->maker, request, 0);
    buffer->making.begin = begin_making; /* it is first in the queue, so it is never refused */
    access_start(&buffer->making, buffer, owner, true, false);
    return buffer;

take_name:
    buffer_take_name(buffer);
free_memory:
    free(clearing);
    free(buffer);
    return NULL;
}

/* The request is answered when the last reference has gone and the memory is free. */
static void begin_deleting(struct access *access)
{
    kept_remove(access->use.buffer);
    access_end(access);
}

/* A deletion that cannot be taken back, because the name is in use again, is answered and stays in the queue.
 */
static void refuse_deleting(struct access *access, const struct error *error)
{
    struct buffer *buffer = access->use.buffer;
    struct error unused;
    if (buffer->unmade) {
        begin_deleting(access);
    } else if (!buffer->orphaned && !buffer->kept.removed && buffer->deleter.conn &&
               buffer_give_name(buffer, &unused) == 0) {
        kept_spare(buffer);
        request_fail(&buffer->deleter, error);
        access_end(access);
    } else {
        request_succeed(&buffer->deleter);
    }
}

/* Cancels the jobs on it that are not `user`'s or, with no user, those that may never end. */
static void start_deleting(struct buffer *buffer, struct user *user)
{
    buffer->references++;
    for (struct use *use = TAILQ_FIRST(&buffer->order.uses), *next; use; use = next) {
        struct job *job = use->task->job;
        next = TAILQ_NEXT(use, link);
        if (job && (user ? job->task.user != user : job->task.user != buffer->owner || job_is_unbounded(job)))
            job_end_early(job, JOB_CANCELLED, ERROR_CANCELLED, "buffer '%s' was deleted", buffer->name);
    }
    buffer_take_name(buffer);
    kept_doom(buffer);
    buffer->deleting = (struct access){.begin = begin_deleting, .refuse = refuse_deleting};
    access_start(&buffer->deleting, buffer, user ? user : buffer->owner, true, false);
    buffer_release(buffer);
}

static void cut_temp(struct tie *tie)
{
    struct buffer *buffer = CONTAINER(tie, struct buffer, tie);
    buffer->orphaned = true;
    if (buffer->named)
        start_deleting(buffer, NULL);
}

int serve_buffer_create(struct request *request, const struct params *params, struct error *error)
{
    struct buffer model = {.owner = request->conn->user};
    bool temp = false;
    if (param_name(params, KEY_NAME, model.name, error) ||
        param_form(params, &model.dtype, &model.shape, &model.count, error) ||
        param_bool(params, KEY_KEEP, &model.keep, error) || param_bool(params, KEY_TEMP, &temp, error) ||
        param_bool(params, KEY_SHARED, &model.shared, error))
        return -1;
    if (model.keep && temp)
        return error_set(error, ERROR_BAD_ARGUMENT, "a buffer cannot be both keep and temp");
    model.size_bytes = model.count * dtype_size(model.dtype);
    struct buffer *buffer = buffer_create(&model, request, error);
    if (buffer && temp)
        tie_make(&request->conn->belongings, &buffer->tie, cut_temp);
    return buffer ? 0 : -1;
}

int serve_buffer_delete(struct request *request, const struct params *params, struct error *error)
{
    struct buffer *buffer = buffer_find_param(request, params, BUFFER_DELETE, error);
    struct user *user = request->conn->user;
    const struct use *use;
    if (!buffer)
        return -1;
    TAILQ_FOREACH (use, &buffer->order.uses, link) {
        const struct job *own = use->task->job, *cause = order_is_stuck(use->task);
        if (own && use->task->user == user && (cause || job_is_unbounded(own)))
            return order_refuse(buffer, cause ? cause : own, user, error);
    }
    request_keep(&buffer->deleter, request, 0);
    start_deleting(buffer, user);
    return 0;
}
