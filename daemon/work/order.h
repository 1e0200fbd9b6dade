/* The rules of order: which work on a buffer may start (order.c), and how live access cuts in (access.c).
 *
 * Each buffer queues its uses as they arrive. The granted ones at its head are one writer or any readers.
 * Live accesses have a queue of their own, and the first of them may hold the buffer: no round starts on it,
 * and the access begins once the rounds in hand are over. Work waits only for what arrived before it, or for
 * a hold, which waits only for rounds in hand; so there is no cycle. Holds come in batches, and between two
 * batches the buffer's jobs have a turn. Loop thread. */
#ifndef DAEMON_WORK_ORDER_H
#define DAEMON_WORK_ORDER_H

#include "daemon/user.h"

struct buffer;
struct job;

struct use {
    TAILQ_ENTRY(use) link;
    struct task *task;
    struct buffer *buffer;
    bool writes, granted;
    bool reads; /* set only for a job */
};

/* A job or an access. `advance` is scheduled whenever it may be able to go on. */
struct task {
    struct later advance;
    TAILQ_ENTRY(task) link;
    uint64_t arrival;
    struct user *user;
    struct job *job;      /* NULL for an access */
    struct job *stuck_on; /* a job ahead of it that may never end; see order_is_stuck */
    struct use *uses;     /* each of a different buffer */
    int use_count, ungranted;
    /* Since the job was last free of holds: where one has ended, and whether one has ended elsewhere too. */
    const struct buffer *first_released;
    bool owed_turn;
};

/* A read, write, save, creation or deletion of one buffer. */
struct access {
    struct task task;
    struct use use;
    TAILQ_ENTRY(access) live_link;
    bool live, begun;
    /* It has the buffer until access_end. */
    void (*begin)(struct access *access);
    /* It will not begin: it is stuck, its buffer could not be made, or the daemon is stopping. Usually this
     * answers and calls access_end. */
    void (*refuse)(struct access *access, const struct error *error);
};

/* A buffer's part. */
struct order_queue {
    TAILQ_HEAD(use_list, use) uses;
    struct use *first_waiting;
    struct job *stuck_writer, *stuck_user;
    TAILQ_HEAD(, access) lives;
    struct access *holder;
    uint64_t batch_end; /* live accesses that arrived by then go before the next round */
};

/* order.c */
void order_queue_init(struct order_queue *queue);
uint64_t order_next_arrival(void);
/* Fails with BUSY if such a use would depend on a job that may never end. */
int order_check(struct buffer *buffer, bool writes, const struct user *user, struct error *error);
int order_refuse(const struct buffer *buffer, const struct job *job, const struct user *user,
                 struct error *error);
/* The caller has set the task's `advance.run`, `user`, `job`, `uses` and `use_count`, and each use's buffer
 * and `writes`. */
void order_enter(struct task *task);
void order_leave(struct task *task);
bool order_may_start(const struct task *task);
/* The job ahead of the task that may never end, or NULL. */
struct job *order_is_stuck(const struct task *task);
/* Whether a job is ahead of the task, and not only accesses. */
bool order_waits_for_job(const struct task *task);
/* A job has begun or ceased to be one that may never end. In the first case, refuses the accesses behind it.
 */
void order_bounds_changed(bool unbounded);
/* Refuses every access that waits for a job. */
void order_refuse_waiting(const struct error *error);
/* The oldest task that uses a buffer, or NULL. The others follow by `link`. */
struct task *order_first_task(void);
/* Fails with NO_MEMORY if one of the task's buffers could not be made. */
int order_check_made(const struct task *task, struct error *error);

/* access.c. The caller has set `begin` and `refuse`, and has called order_check unless it is live. */
void access_start(struct access *access, struct buffer *buffer, struct user *user, bool writes, bool live);
/* The finished rounds of the first writer that arrived before the access, even one that has not started; or
 * else of the job that wrote the buffer last. */
uint64_t access_round(const struct access *access);
void access_end(struct access *access);
/* Whether a live access holds one of the task's buffers against it. */
bool live_holds(const struct task *task);
/* Whether one that arrived before `arrival` and conflicts with the task is not over. With `user`, only that
 * user's. */
bool live_is_ahead(const struct task *task, uint64_t arrival, const struct user *user);
/* Has the live accesses to the task's buffers look again. */
void live_poke(const struct task *task);
/* A job is about to start a round if it can. Unless it is held, that is its turn. */
void live_take_turn(struct task *task);

#endif
