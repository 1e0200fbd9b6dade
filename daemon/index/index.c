/* Keeps the set of indexes, gives out turns on the card, and makes the calls of their ops. Loop thread. */
#include <assert.h>
#include <stdlib.h>

#include "daemon/index/internal.h"

const char *const index_metrics[] = {"l2", "dot", "cosine", NULL};
const struct index_files *index_files;
struct search_signature search_signature;

static struct names names;
static TAILQ_HEAD(, index) indexes = TAILQ_HEAD_INITIALIZER(indexes);
static struct op *search_op, *rows_op;
/* A scan serves many users, so it must not wait for the slots that any one's jobs hold. */
static struct user account;

int index_init(const struct index_files *files, struct error *error)
{
    index_files = files;
    user_init(&account);
    return scan_init(error);
}

void search_adopt_op(struct op *op)
{
    static const char *const arrays[] = {"query", "low", "high", "ids", "scores", "among"};
    struct signature *signature = &op->signature;
    if (strcmp(op->name, "index.rows") == 0) {
        rows_op = op;
        op->is_internal = true;
    } else if (strcmp(op->name, "index.search") == 0) {
        search_op = op;
        op->is_search = true;
        for (int i = 0; i < SEARCH_ARRAYS; i++) {
            search_signature.arrays[i] = signature_find(signature, arrays[i], strlen(arrays[i]));
            signature->fields[search_signature.arrays[i]].required = i == SEARCH_QUERY;
        }
        search_signature.k = signature_find(signature, "k", 1);
        signature->fields[signature_find(signature, "index", strlen("index"))].is_name = true;
    }
}

struct index *index_make(const struct name *name, const struct index_form *form, struct error *error)
{
    struct index *index = malloc(sizeof *index);
    if (!index) {
        text_no_memory(error, "an index");
        return NULL;
    }
    *index =
        (struct index){.name = *name,
                       .form = *form,
                       .store = {.centre = scan_zeros(),
                                 .dims = form->dims,
                                 .fields = form->field_count,
                                 .pitch = ROUND_UP(form->dims, INDEX_STEP_BYTES),
                                 .vector_bytes = (unsigned)ROUND_UP(form->dims * dtype_size(form->dtype), 16),
                                 .metric = (unsigned short)form->metric,
                                 .is_f16 = form->dtype == DTYPE_F16}};
    TAILQ_INIT(&index->tasks);
    for (int i = 0; i < 2 * PRIORITIES; i++)
        TAILQ_INIT(&index->waiting[i / PRIORITIES][i % PRIORITIES]);
    return index;
}

struct index *index_lookup(const struct name *name)
{
    struct name *found = names_find(&names, name);
    return found ? CONTAINER(found, struct index, name) : NULL;
}

void index_list(struct index *index)
{
    names_insert(&names, &index->name);
    TAILQ_INSERT_TAIL(&indexes, index, link);
    index->name.owner->indexes++;
    stats.gauges.indexes++;
}

void index_unlist(struct index *index)
{
    names_remove(&names, &index->name);
    TAILQ_REMOVE(&indexes, index, link);
    index->name.owner->indexes--;
    stats.gauges.indexes--;
}

void index_set_name(struct index *index, const char *text)
{
    names_remove(&names, &index->name);
    text_copy(index->name.text, TEXT_OF(text));
    names_insert(&names, &index->name);
}

struct index *index_first(void)
{
    return TAILQ_FIRST(&indexes);
}

bool index_is_visible(const struct index *index, const struct peer *peer)
{
    return index->name.owner == peer->user || index->form.shared || peer->admin;
}

int index_parse_name(struct name *name, const struct peer *peer, struct text text, struct error *error)
{
    if (name_parse(name, peer, text) && !name->draft_of)
        return 0;
    return error_set(error, ERROR_BAD_ARGUMENT, "'%.*s' is not an index's name: " TEXT_NAME_RULE,
                     TEXT_SHOWN(text));
}

struct index *index_find(const struct peer *peer, const struct name *name, enum index_intent intent,
                         struct error *error)
{
    char text[NAME_FULL_BYTES];
    struct index *index = index_lookup(name);
    /* The owner is left out, so that the answer does not tell which users the daemon knows. */
    if (!index || !index_is_visible(index, peer))
        error_set(error, ERROR_NOT_FOUND, "%s no index '%s'",
                  name->owner == peer->user ? "there is" : "that user shares", name->text);
    else if (name->owner != peer->user && !(intent == INDEX_READ && index->form.shared) &&
             !(intent == INDEX_DELETE && peer->admin))
        error_set(error, ERROR_DENIED, "index '%s' is another user's, and %s",
                  name_format(name, peer->user, text),
                  index->form.shared ? "can only be read" : "is not shared");
    else if (index->trouble.code && intent != INDEX_DELETE)
        *error = index->trouble;
    else
        return index;
    return NULL;
}

bool index_can_inherit(const struct index *heir, const struct index *old, const struct user *user)
{
    if (!heir || heir->form.dims != old->form.dims || heir->form.field_count != old->form.field_count)
        return false;
    return heir->name.owner == user || heir->form.shared;
}

void index_claim(struct index *index, void (*claimed)(void *context), void *context)
{
    assert(!index->claimed);
    index->claimed = claimed;
    index->claimant = context;
    scan_withdraw(index);
    if (!index->desk)
        claimed(context);
}

void index_yield(struct index *index)
{
    index->claimed = NULL;
    scan_offer(index);
}

static void start_run(struct index_run *run, const struct op *op, const void *values, size_t size_bytes,
                      const struct index_step *steps, int priority)
{
    struct call *call = &run->call;
    int step_count = op->signature.step_count;
    *call = (struct call){.area = scan_zeros(), /* any will do, to be run by the bulk teams */
                          .owner = UINT32_MAX,
                          .size_bytes = (uint16_t)ROUND_UP(offsetof(struct call, words) + size_bytes +
                                                               (size_t)step_count * sizeof(struct call_step),
                                                           16),
                          .op = op->id,
                          .value_count = (uint8_t)(size_bytes / 8),
                          .step_count = (uint8_t)step_count,
                          .priority = (uint8_t)priority,
                          .publishes = true};
    memcpy(call->words, values, size_bytes);
    for (int i = 0; i < step_count; i++) {
        uint64_t items = steps[i].items, grain = MAX(steps[i].grain, 1);
        struct call_step step = {items, grain, howmany(items, grain), items != 0};
        memcpy((char *)call->words + size_bytes + (size_t)i * sizeof step, &step, sizeof step);
    }
    run_set_limit(&run->run, 1);
}

_Static_assert(sizeof(struct index_scan) <= sizeof(uint64_t[CALL_MAX_VALUES]), "it is a call's values");

void index_run_scan(struct index_run *run, const struct index_scan *scan,
                    const struct index_step steps[INDEX_SCAN_STEPS], int priority,
                    void (*ended)(struct run *, enum outcome, const char *))
{
    run->run = (struct run){.user = &account, .usage = &search_op->usage, .call = &run->call, .ended = ended};
    start_run(run, search_op, scan, sizeof *scan, steps, priority);
}

void index_run_edit(struct index_run *run, const struct index_edit *edit,
                    const struct index_step steps[INDEX_EDIT_STEPS],
                    void (*ended)(struct run *, enum outcome, const char *))
{
    run->run = (struct run){.user = &account, .call = &run->call, .ended = ended};
    start_run(run, rows_op, edit, sizeof *edit, steps, PRIORITY_HIGH);
}
