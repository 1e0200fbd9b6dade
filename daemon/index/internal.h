/* What the files of this folder share. Loop thread, unless a function says otherwise. */
#ifndef DAEMON_INDEX_INTERNAL_H
#define DAEMON_INDEX_INTERNAL_H

#include "daemon/device/run.h"
#include "daemon/index/search.h"

/* index.c */
struct index *index_make(const struct name *name, const struct index_form *form, struct error *error);
struct index *index_lookup(const struct name *name);
void index_list(struct index *index);
void index_unlist(struct index *index);
void index_set_name(struct index *index, const char *text);
/* Has `claimed` called, perhaps at once, when no scan is on the card. None starts until index_yield. */
void index_claim(struct index *index, void (*claimed)(void *context), void *context);
void index_yield(struct index *index);
/* Whether work for `old` can go on with `heir`, which may be NULL. */
bool index_can_inherit(const struct index *heir, const struct index *old, const struct user *user);

/* A call of one of the index's ops, with values and step sizes of the caller's own. */
struct index_run {
    struct run run;
    struct call call;
};

struct index_step {
    uint64_t items, grain;
};

void index_run_scan(struct index_run *run, const struct index_scan *scan,
                    const struct index_step steps[INDEX_SCAN_STEPS], int priority,
                    void (*ended)(struct run *, enum outcome, const char *));
void index_run_edit(struct index_run *run, const struct index_edit *edit,
                    const struct index_step steps[INDEX_EDIT_STEPS],
                    void (*ended)(struct run *, enum outcome, const char *));

/* task.c. The maker allocates a task with `malloc`, fills in the first six members and enters it. */
struct index_task {
    struct index *index;
    struct user *user;
    struct waiter *waiter;
    void (*start)(struct index_task *task);
    /* Frees all that it holds but itself, whether it has started or not. May be NULL. */
    void (*drop)(struct index_task *task);
    const struct name
        *naming; /* the name that it gives or takes away; it then runs alone among its owner's */

    uint64_t arrival;
    TAILQ_ENTRY(index_task) link;
    struct offload offload;
    struct error error;
};

void task_enter(struct index_task *task);
/* Lets others have a turn, and then starts it again. */
void task_again(struct index_task *task);
/* Tells its waiter the result, or else its error if it has one, and frees it. */
void task_end(struct index_task *task, void *result);
/* Passes the tasks that wait for `old` to `heir` where they fit, and fails the others. */
void task_bequeath(struct index *old, struct index *heir, const struct error *error);
/* NULL until the daemon stops. */
extern const struct error *task_stopping;

/* naming.c. For an index whose file cannot be loaded. It stays listed, so that nothing overwrites the file.
 */
void index_give_up(struct index *index, const struct error *cause);

/* room.c. A change to an index's device memory. A zeroed one changes nothing. */
struct room_change {
    struct allocation *slab, *head;
    float *centre; /* a new one, if `recentres` */
    bool recentres;
};

/* 1 once there is room for `rows`, or -1. After 0 it calls `again`, which is to call it again. */
int room_prepare(struct index *index, struct room_change *change, uint32_t rows, void (*again)(void *),
                 void *context, struct error *error);
/* These three need a claim, or an index that is not searched. */
void room_adopt(struct index *index, struct room_change *change);
void room_shrink(struct index *index);
void room_empty(struct index *index);
void room_change_drop(struct room_change *change);

/* plan.c. An edit as the host works it out. Its functions run on another thread. */
struct edit_plan {
    enum index_edit_kind kind;
    struct index_rows *given;
    struct index_staged staged;
    uint32_t *sources, *gone; /* of a removal: the rows that move, and those that go */
    uint64_t staged_bytes, removed;
    uint32_t rows; /* afterwards */
    int64_t cursor;
    struct room_change room;
};

/* Checks it and stages it, and changes nothing that shows. */
int plan_make(struct index *index, struct edit_plan *plan, struct error *error);
/* Writes it to the file and the map. After that it cannot fail. */
int plan_commit(struct index *index, struct edit_plan *plan, struct error *error);
void plan_drop(struct edit_plan *plan);

/* search.c */
/* The queue that the next batch starts from, and then its others from the highest; ends with NULL. */
void search_choose(struct index *index, struct search_queue *queues[PRIORITIES + 1]);
bool search_is_waiting(const struct index *index);
/* Hands out its next queries, and puts it behind the others if it has more. */
void search_take(struct index_search *search, uint32_t count);
void search_give_back(struct index_search *search, const struct error *error);
/* With no scan on the card. As task_bequeath. */
void search_bequeath(struct index *old, struct index *heir, const struct error *error);

/* scan.c */
int scan_init(struct error *error);
/* Starts a scan soon, if searches wait and the index is free. */
void scan_offer(struct index *index);
void scan_withdraw(struct index *index);
/* Has a scan go on without the search. False if it cannot. */
bool scan_detach(struct index_search *search);
/* The centre of an index that has no head. */
uint64_t scan_zeros(void);

#endif
