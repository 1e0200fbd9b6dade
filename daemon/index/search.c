/* Checks searches, and keeps them in line until scans have answered all their queries. Loop thread. */
#include <inttypes.h>

#include "daemon/index/internal.h"

static const struct error cancelled = {ERROR_NONE, ""};

static int check_range(const struct index *index, const char *name, const struct bound_field *range,
                       uint64_t count, struct error *error)
{
    char shape[SHAPE_TEXT_BYTES];
    const uint64_t *dims = range->shape.dims;
    if (!range->given)
        return 0;
    if (dims[range->shape.rank - 1] != index->form.field_count)
        return error_set(error, ERROR_BAD_ARGUMENT, "%s has shape %s but index '%s' has %" PRIu32 " fields",
                         name, shape_format(&range->shape, shape), index->name.text, index->form.field_count);
    if (range->shape.rank == 2 && dims[0] != count)
        return error_set(error, ERROR_BAD_ARGUMENT, "%s has %" PRIu64 " rows but query has %" PRIu64, name,
                         dims[0], count);
    return 0;
}

int search_bind(struct index_search *search, const struct index *index, const struct binding *binding,
                struct error *error)
{
    const int *numbers = search_signature.arrays;
    const struct bound_field *fields = binding->fields, *among = &fields[numbers[SEARCH_AMONG]];
    const struct shape *query = &fields[numbers[SEARCH_QUERY]].shape;
    search->count = query->rank == 2 ? query->dims[0] : 1;
    search->k = (uint32_t)fields[search_signature.k].value;
    search->is_among = among->given;
    if (query->dims[query->rank - 1] != index->form.dims)
        return error_set(error, ERROR_BAD_ARGUMENT,
                         "query has %" PRIu64 " columns but index '%s' has %" PRIu32,
                         query->dims[query->rank - 1], index->name.text, index->form.dims);
    if (among->size_bytes > SEARCH_MAX_AMONG * sizeof(int64_t))
        return error_set(error, ERROR_LIMIT, "among has over 2^23 ids");
    if (check_range(index, "low", &fields[numbers[SEARCH_LOW]], search->count, error) ||
        check_range(index, "high", &fields[numbers[SEARCH_HIGH]], search->count, error))
        return -1;
    for (int i = 0; i < SEARCH_ARRAYS; i++) {
        const struct bound_field *bound = &fields[numbers[i]];
        uint32_t size_bytes =
            bound->size_bytes
                ? (uint32_t)(bound->shape.dims[bound->shape.rank - 1] * dtype_size(bound->dtype))
                : 0;
        search->arrays[i] = (struct search_array){.size_bytes = size_bytes,
                                                  .stride_bytes = bound->shape.rank == 2 ? size_bytes : 0};
    }
    return 0;
}

void search_open(struct index_search *search, struct index *index)
{
    search->index = index;
    LIST_INSERT_HEAD(&index->searches, search, link);
}

void search_close(struct index_search *search)
{
    if (search->index)
        LIST_REMOVE(search, link);
    search->index = NULL;
}

static struct search_queue *queue_of(const struct index_search *search)
{
    return &search->index->waiting[search->is_among][search->priority];
}

static bool is_in_line(const struct index_search *search)
{
    return search->state == SEARCH_ACTIVE && search->taken < search->count;
}

static void search_end(struct index_search *search, const struct error *error)
{
    if (is_in_line(search))
        TAILQ_REMOVE(queue_of(search), search, waiting_link);
    search->state = SEARCH_IDLE;
    search->ended(search, error);
}

void search_start(struct index_search *search)
{
    search->state = SEARCH_ACTIVE;
    search->taken = 0;
    if (!search->count) {
        search_end(search, NULL);
        return;
    }
    TAILQ_INSERT_TAIL(queue_of(search), search, waiting_link);
    scan_offer(search->index);
}

void search_cancel(struct index_search *search)
{
    if (search->state != SEARCH_ACTIVE)
        return;
    if (is_in_line(search))
        TAILQ_REMOVE(queue_of(search), search, waiting_link);
    search->state = SEARCH_CANCELLED;
    if (!search->is_on_desk || scan_detach(search))
        search_give_back(search, NULL);
}

static unsigned weight_of(const struct search_queue *queues, int priority)
{
    return TAILQ_EMPTY(&queues[priority]) ? 0 : 16U >> 2 * priority;
}

static unsigned total_weight(const struct search_queue *queues)
{
    return weight_of(queues, PRIORITY_HIGH) + weight_of(queues, PRIORITY_NORMAL) +
           weight_of(queues, PRIORITY_LOW);
}

bool search_is_waiting(const struct index *index)
{
    return total_weight(index->waiting[0]) || total_weight(index->waiting[1]);
}

/* Searches among ids each need a scan of their own, and take turns with the others. */
void search_choose(struct index *index, struct search_queue *queues[PRIORITIES + 1])
{
    unsigned totals[] = {total_weight(index->waiting[0]), total_weight(index->waiting[1])};
    int kind = totals[0] && totals[1] ? (int)(index->batches % 2) : !totals[0], first = 0, count = 1;
    struct search_queue *all = index->waiting[kind];
    for (uint64_t lot = index->draws[kind]++ % MAX(totals[kind], 1); lot >= weight_of(all, first); first++)
        lot -= weight_of(all, first);
    queues[0] = &all[first];
    for (int priority = 0; priority < PRIORITIES; priority++)
        if (priority != first)
            queues[count++] = &all[priority];
    queues[count] = NULL;
}

void search_take(struct index_search *search, uint32_t count)
{
    search->is_on_desk = true;
    search->taken += count;
    TAILQ_REMOVE(queue_of(search), search, waiting_link);
    if (search->taken < search->count)
        TAILQ_INSERT_TAIL(queue_of(search), search, waiting_link);
}

void search_give_back(struct index_search *search, const struct error *error)
{
    search->is_on_desk = false;
    if (search->state == SEARCH_CANCELLED)
        search_end(search, &cancelled);
    else if (error || search->taken == search->count)
        search_end(search, error);
}

void search_bequeath(struct index *old, struct index *heir, const struct error *error)
{
    scan_withdraw(old);
    for (struct index_search *search; (search = LIST_FIRST(&old->searches));) {
        bool goes_on = index_can_inherit(heir, old, search->user), waits = is_in_line(search);
        if (!goes_on) {
            if (waits)
                search_end(search, error);
            search_close(search);
            search->lost(search, error);
            continue;
        }
        if (waits)
            TAILQ_REMOVE(queue_of(search), search, waiting_link);
        search_close(search);
        search_open(search, heir);
        /* From its first query, so that no call has answers from both. */
        if (waits)
            search_start(search);
    }
}
