/* An index, and what can be asked of one. Loop thread, unless a member says otherwise.
 *
 *   index.c   finds it, and gives out turns on the card     search.c  keeps the searches that wait
 *   task.c    orders all requests but searches              scan.c    serves a batch of their queries
 *   naming.c  creates, renames and deletes                  room.c    keeps its device memory
 *   edit.c    upserts, removes, reads and loads             plan.c    does their work on the host */
#ifndef DAEMON_INDEX_INDEX_H
#define DAEMON_INDEX_INDEX_H

#include "daemon/data/name.h"
#include "daemon/device/allocation.h"
#include "daemon/index/id_map.h"
#include "daemon/ops/registry.h"

#define INDEX_MAX_DIMS 16384
#define INDEX_MAX_ROWS (UINT32_C(1) << 31)
#define INDEX_MAX_FOR_USER 256

struct index_form {
    uint32_t dims, field_count;
    enum dtype dtype;
    int metric;
    bool keep, shared;
    char fields[INDEX_MAX_FIELDS][WIRE_MAX_NAME + 1];
};

/* Ends with NULL. */
extern const char *const index_metrics[];

/* Its blocks lie in slabs of any number. The head holds the centre and the table of blocks. */
struct index_room {
    struct allocation **slabs, *head;
    uint32_t slab_count, blocks;
    float *centre; /* NULL for zeros */
};

/* The rows written since the centre was last chosen; see plan.c. */
struct index_sample {
    double *sums, squares;
    uint64_t rows, due_rows;
};

struct index {
    struct name name;
    struct index_form form;
    struct index_store store; /* as searches see it */
    struct index_room room;
    bool is_loading;
    struct error trouble; /* why its file did not come back, unless the code is ERROR_NONE */
    TAILQ_ENTRY(index) link;

    /* Only the running task touches these two, from any thread. */
    struct id_map map;
    struct index_sample sample;
    struct index_task *running;
    TAILQ_HEAD(, index_task) tasks;
    TAILQ_ENTRY(index) task_link; /* while it has tasks and none is running */

    /* The card has either a scan or a claim. A claim that waits goes before the next scan. */
    struct index_desk *desk;
    void (*claimed)(void *context);
    void *claimant;

    LIST_HEAD(, index_search) searches;
    TAILQ_HEAD(search_queue, index_search) waiting[2][PRIORITIES]; /* the second are among ids */
    TAILQ_ENTRY(index) desk_link;
    bool wants_desk;
    uint64_t batches, draws[2];
    uint64_t weak_run; /* lone queries since the codes last ruled out half of the rows for one */
};

/* Rows as a request or a file gives them, in one allocation. */
struct index_rows {
    uint64_t count;
    enum dtype dtype;
    int64_t *ids, *fields;
    char *vectors;
};

/* Rows as the card and the file take them, and as a read gives them. */
struct index_staged {
    uint64_t count;
    uint32_t *rows;   /* INDEX_NO_ROW for one that was not found */
    int64_t *columns; /* an id and its fields */
    char *vectors;    /* store.vector_bytes apart */
};

/* The state folder, for kept indexes. Each blocks, and runs on another thread. */
struct index_files {
    int (*create)(const struct name *name, const struct index_form *form, struct error *error);
    int (*upsert)(const struct index *index, const struct index_staged *rows, struct error *error);
    int (*remove)(const struct index *index, const struct index_rows *rows, struct error *error);
    /* Fills in at most rows->count rows from `*cursor` on, which starts as 0, and moves both. */
    int (*load)(const struct index *index, int64_t *cursor, struct index_rows *rows, struct error *error);
    /* Without `from`, it only deletes the file of `to`. */
    int (*move)(const struct name *from, const struct name *to, struct error *error);
};

extern const struct index_files *index_files;

enum index_intent { INDEX_READ, INDEX_WRITE, INDEX_DELETE };

/* index.c. Blocks. */
int index_init(const struct index_files *files, struct error *error);
struct index *index_find(const struct peer *peer, const struct name *name, enum index_intent intent,
                         struct error *error);
int index_parse_name(struct name *name, const struct peer *peer, struct text text, struct error *error);
bool index_is_visible(const struct index *index, const struct peer *peer);
/* Oldest first. The others follow by `link`. */
struct index *index_first(void);
uint64_t index_device_bytes(const struct index *index);

/* Each of the next five tells `waiter` how it went, unless it fails at once. */

/* naming.c */
int index_create(const struct name *name, const struct index_form *form, struct waiter *waiter,
                 struct error *error);
int index_rename(struct index *index, const char *to, bool replace, struct waiter *waiter,
                 struct error *error);
int index_delete(struct index *index, struct waiter *waiter, struct error *error);

/* edit.c. They take `rows`, even if they fail. A removal's result is a uint64_t, and a read's is a struct
 * index_reading. */
enum index_edit_kind { INDEX_UPSERT, INDEX_REMOVE, INDEX_FETCH, INDEX_LOAD };
int index_edit(struct index *index, enum index_edit_kind kind, struct index_rows *rows, struct user *user,
               struct waiter *waiter, struct error *error);
/* With room for fields and vectors if `form` is not NULL. Freed with `free`. Any thread. */
struct index_rows *index_rows_make(uint64_t count, const struct index_form *form, enum dtype dtype,
                                   struct error *error);

struct index_reading {
    const struct index *index;
    struct index_staged rows;
};

/* naming.c. Lists a kept index, and starts to load it unless there is `trouble`. */
void index_restore(const struct name *name, const struct index_form *form, const struct error *trouble);

/* task.c. For a stop. The errors must last. */
void index_stop_loading(const struct error *error);
void index_refuse_tasks(const struct error *error);
bool index_is_busy(void);

#endif
