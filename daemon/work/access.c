/* Gives an access its turn: in its buffer's queue or, if it is live, between two rounds. Loop thread. */
#include "daemon/work/buffer.h"
#include "daemon/work/job.h"

static bool conflicts(const struct access *access, const struct use *use)
{
    return access->use.writes || use->writes;
}

bool live_holds(const struct task *task)
{
    for (int i = 0; i < task->use_count; i++) {
        const struct access *holder = task->uses[i].buffer->order.holder;
        if (holder && conflicts(holder, &task->uses[i]))
            return true;
    }
    return false;
}

bool live_is_ahead(const struct task *task, uint64_t arrival, const struct user *user)
{
    for (int i = 0; i < task->use_count; i++)
        for (const struct access *access = TAILQ_FIRST(&task->uses[i].buffer->order.lives);
             access && access->task.arrival < arrival; access = TAILQ_NEXT(access, live_link))
            if (conflicts(access, &task->uses[i]) && (!user || access->task.user == user))
                return true;
    return false;
}

static void poke(struct order_queue *queue)
{
    if (!TAILQ_EMPTY(&queue->lives))
        later_schedule(&TAILQ_FIRST(&queue->lives)->task.advance);
}

void live_poke(const struct task *task)
{
    for (int i = 0; i < task->use_count; i++)
        poke(&task->uses[i].buffer->order);
}

/* Holds on two buffers of a job can overlap for ever, so that it never finds both free. Once both have been
 * released in vain, no new batch starts on any of its buffers. One long hold alone delays no other. */
static void note_release(struct task *task, const struct buffer *buffer)
{
    if (!task->first_released)
        task->first_released = buffer;
    task->owed_turn |= task->first_released != buffer;
}

void live_take_turn(struct task *task)
{
    if (!task->first_released || live_holds(task))
        return;
    if (task->owed_turn)
        live_poke(task);
    task->first_released = NULL;
    task->owed_turn = false;
}

/* A live access overtakes jobs and what waits for them. It does not overtake the accesses at the head of the
 * queue, such as the buffer's creation, nor the rounds that its own user has released. */
static bool may_hold(const struct access *access)
{
    bool leading = true;
    for (const struct use *use = TAILQ_FIRST(&access->use.buffer->order.uses);
         use && use->task->arrival < access->task.arrival; use = TAILQ_NEXT(use, link)) {
        const struct task *task = use->task;
        leading &= !task->job;
        if (!conflicts(access, use))
            continue;
        if (task->job ? task->user == access->task.user && job_owes_rounds(task->job, access->task.arrival)
                      : leading || use->granted)
            return false;
    }
    return true;
}

static bool yields_turn(const struct access *access)
{
    const struct order_queue *queue = &access->use.buffer->order;
    if (access->task.arrival < queue->batch_end)
        return false;
    for (const struct use *use = TAILQ_FIRST(&queue->uses); use && use->granted; use = TAILQ_NEXT(use, link))
        if (use->task->owed_turn && conflicts(access, use))
            return true;
    return false;
}

static void begin(struct access *access)
{
    struct error error;
    access->begun = true;
    if (access->use.buffer->unmade) {
        order_check_made(&(struct task){.uses = &access->use, .use_count = 1}, &error);
        access->refuse(access, &error);
    } else {
        access->begin(access);
    }
}

static void advance_live(struct later *later)
{
    struct access *access = CONTAINER(later, struct access, task.advance);
    struct order_queue *queue = &access->use.buffer->order;
    if (access->begun || access != TAILQ_FIRST(&queue->lives) ||
        (!queue->holder && (!may_hold(access) || yields_turn(access))))
        return;
    queue->holder = access;
    if (access->task.arrival > queue->batch_end)
        queue->batch_end = order_next_arrival();
    bool still = true;
    for (struct use *use = TAILQ_FIRST(&queue->uses); use && use->granted; use = TAILQ_NEXT(use, link)) {
        if (use->task->job && conflicts(access, use) && !job_is_still(use->task->job)) {
            later_schedule(&use->task->advance);
            still = false;
        }
    }
    if (still)
        begin(access);
}

static void advance_queued(struct later *later)
{
    struct access *access = CONTAINER(later, struct access, task.advance);
    if (!access->begun && order_may_start(&access->task))
        begin(access);
}

void access_start(struct access *access, struct buffer *buffer, struct user *user, bool writes, bool live)
{
    access->use = (struct use){.buffer = buffer, .writes = writes};
    access->task = (struct task){.advance.run = live ? advance_live : advance_queued,
                                 .user = user,
                                 .uses = &access->use,
                                 .use_count = 1};
    access->live = live;
    access->begun = false;
    if (!live) {
        order_enter(&access->task);
        return;
    }
    access->task.arrival = order_next_arrival();
    buffer->references++;
    TAILQ_INSERT_TAIL(&buffer->order.lives, access, live_link);
    poke(&buffer->order);
}

uint64_t access_round(const struct access *access)
{
    const struct buffer *buffer = access->use.buffer;
    for (const struct use *use = TAILQ_FIRST(&buffer->order.uses);
         use && use->task->arrival < access->task.arrival; use = TAILQ_NEXT(use, link))
        if (use->writes && use->task->job)
            return use->task->job->round;
    return buffer->round;
}

void access_end(struct access *access)
{
    if (!access->live) {
        order_leave(&access->task);
        return;
    }
    struct buffer *buffer = access->use.buffer;
    struct order_queue *queue = &buffer->order;
    later_cancel(&access->task.advance);
    TAILQ_REMOVE(&queue->lives, access, live_link);
    if (queue->holder == access)
        queue->holder = NULL;
    /* Those that waited together go together; then the jobs get a round in before any that came since. */
    if (!TAILQ_EMPTY(&queue->lives) && TAILQ_FIRST(&queue->lives)->task.arrival < queue->batch_end)
        poke(queue);
    struct use *use;
    TAILQ_FOREACH (use, &queue->uses, link) {
        struct task *task = use->task;
        if (task->job && !task->ungranted && conflicts(access, use))
            note_release(task, buffer);
        if (use->granted || (task->job && !STAILQ_EMPTY(&task->job->changes)))
            later_schedule(&task->advance);
    }
    poke(queue);
    buffer_release(buffer);
}
