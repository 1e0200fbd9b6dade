/* The queue of each buffer, and what is stuck in it. Loop thread. */
#include "daemon/work/order.h"

#include <inttypes.h>

#include "daemon/work/buffer.h"
#include "daemon/work/job.h"

static TAILQ_HEAD(, task) tasks = TAILQ_HEAD_INITIALIZER(tasks);
static uint64_t arrivals;
static bool marks_stale;

void order_queue_init(struct order_queue *queue)
{
    *queue = (struct order_queue){0};
    TAILQ_INIT(&queue->uses);
    TAILQ_INIT(&queue->lives);
}

uint64_t order_next_arrival(void)
{
    return ++arrivals;
}

struct task *order_first_task(void)
{
    return TAILQ_FIRST(&tasks);
}

static struct job *stuck_for(const struct order_queue *queue, bool writes)
{
    return writes ? queue->stuck_user : queue->stuck_writer;
}

/* Marks a task from its buffers, and its buffers from it. Every task ahead of it is marked already. */
static void mark(struct task *task)
{
    task->stuck_on = NULL;
    for (int i = 0; i < task->use_count && !task->stuck_on; i++)
        task->stuck_on = stuck_for(&task->uses[i].buffer->order, task->uses[i].writes);
    struct job *cause = task->stuck_on                             ? task->stuck_on
                        : task->job && job_is_unbounded(task->job) ? task->job
                                                                   : NULL;
    for (int i = 0; i < task->use_count && cause; i++) {
        struct order_queue *queue = &task->uses[i].buffer->order;
        if (!queue->stuck_user)
            queue->stuck_user = cause;
        if (!queue->stuck_writer && task->uses[i].writes)
            queue->stuck_writer = cause;
    }
}

static void unmark(const struct task *task)
{
    for (int i = 0; i < task->use_count; i++)
        task->uses[i].buffer->order.stuck_user = task->uses[i].buffer->order.stuck_writer = NULL;
}

static void refresh_marks(void)
{
    struct task *task;
    if (!marks_stale)
        return;
    marks_stale = false;
    TAILQ_FOREACH (task, &tasks, link)
        unmark(task);
    TAILQ_FOREACH (task, &tasks, link)
        mark(task);
}

struct job *order_is_stuck(const struct task *task)
{
    refresh_marks();
    return task->stuck_on;
}

int order_refuse(const struct buffer *buffer, const struct job *job, const struct user *user,
                 struct error *error)
{
    const char *kind = job->lane ? "a lane" : job->paused ? "paused" : job->gated ? "gated" : "endless";
    if (job->task.user != user)
        return error_set(error, ERROR_BUSY,
                         "buffer '%s' waits for another user's job, which is %s; use live access",
                         buffer->name, kind);
    return error_set(error, ERROR_BUSY,
                     "buffer '%s' waits for job %" PRIu64
                     " (%s), which is %s; stop or cancel it, or use live access",
                     buffer->name, job->id, job->op->name, kind);
}

int order_check(struct buffer *buffer, bool writes, const struct user *user, struct error *error)
{
    refresh_marks();
    const struct job *job = stuck_for(&buffer->order, writes);
    return job ? order_refuse(buffer, job, user, error) : 0;
}

int order_check_made(const struct task *task, struct error *error)
{
    for (int i = 0; i < task->use_count; i++)
        if (task->uses[i].buffer->unmade)
            return error_set(error, ERROR_NO_MEMORY, "buffer '%s' could not be made",
                             task->uses[i].buffer->name);
    return 0;
}

static void grant(struct order_queue *queue)
{
    for (struct use *use; (use = queue->first_waiting); queue->first_waiting = TAILQ_NEXT(use, link)) {
        const struct use *head = TAILQ_FIRST(&queue->uses);
        if (head != use && (head->writes || use->writes))
            return;
        use->granted = true;
        if (--use->task->ungranted == 0)
            later_schedule(&use->task->advance);
    }
}

void order_enter(struct task *task)
{
    task->arrival = order_next_arrival();
    task->ungranted = task->use_count;
    task->stuck_on = NULL;
    if (!task->use_count) {
        later_schedule(&task->advance);
        return;
    }
    refresh_marks();
    mark(task);
    TAILQ_INSERT_TAIL(&tasks, task, link);
    for (int i = 0; i < task->use_count; i++) {
        struct use *use = &task->uses[i];
        struct order_queue *queue = &use->buffer->order;
        use->task = task;
        use->granted = false;
        use->buffer->references++;
        TAILQ_INSERT_TAIL(&queue->uses, use, link);
        if (!queue->first_waiting)
            queue->first_waiting = use;
        grant(queue);
    }
}

void order_leave(struct task *task)
{
    later_cancel(&task->advance);
    if (!task->use_count)
        return;
    if (marks_stale || task->stuck_on || (task->job && job_is_unbounded(task->job))) {
        marks_stale = true;
        unmark(task);
    }
    TAILQ_REMOVE(&tasks, task, link);
    live_poke(task);
    /* A creation's or deletion's task is part of its buffer, and may go with the last reference. */
    struct use *use = task->uses, *end = use + task->use_count;
    for (task->use_count = 0; use < end; use++) {
        struct order_queue *queue = &use->buffer->order;
        if (queue->first_waiting == use)
            queue->first_waiting = TAILQ_NEXT(use, link);
        TAILQ_REMOVE(&queue->uses, use, link);
        grant(queue);
        buffer_release(use->buffer);
    }
}

bool order_may_start(const struct task *task)
{
    return !task->ungranted && !live_holds(task) && !live_is_ahead(task, task->arrival, NULL);
}

bool order_waits_for_job(const struct task *task)
{
    for (int i = 0; i < task->use_count; i++) {
        const struct use *mine = &task->uses[i];
        bool behind_writer = mine->writes;
        if (mine->granted)
            continue;
        /* Backwards, since a reader depends on another only through a writer between them. */
        for (const struct use *use = mine; (use = TAILQ_PREV(use, use_list, link));) {
            behind_writer |= use->writes;
            if (use->task->job && behind_writer)
                return true;
        }
    }
    return false;
}

void order_bounds_changed(bool unbounded)
{
    marks_stale = true;
    if (!unbounded)
        return;
    refresh_marks();
    for (struct task *task = TAILQ_FIRST(&tasks), *next; task; task = next) {
        next = TAILQ_NEXT(task, link);
        if (task->stuck_on && task->job) {
            live_poke(task);
        } else if (task->stuck_on) {
            struct access *access = CONTAINER(task, struct access, task);
            struct error error;
            order_refuse(access->use.buffer, task->stuck_on, task->user, &error);
            access->refuse(access, &error);
        }
    }
}

void order_refuse_waiting(const struct error *error)
{
    for (struct task *task = TAILQ_FIRST(&tasks), *next; task; task = next) {
        next = TAILQ_NEXT(task, link);
        if (!task->job && order_waits_for_job(task))
            CONTAINER(task, struct access, task)->refuse(CONTAINER(task, struct access, task), error);
    }
}
