/* Finds requests by msgid, and recycles them so that steady traffic allocates nothing. */
#include "client/lib/pending.h"

#include <unistd.h>

#include "client/lib/failure.h"

#define MAX_PENDING (1u << 22)
#define MAX_SPARE 8192u
#define SPARE_HELD_BYTES 2048u

void pending_init(struct pending *pending)
{
    *pending = (struct pending){0};
    TAILQ_INIT(&pending->flying);
    TAILQ_INIT(&pending->ended);
    TAILQ_INIT(&pending->spare);
}

static void destroy(struct request *request)
{
    if (request->descriptor >= 0)
        close(request->descriptor);
    bytes_free(&request->held);
    free(request);
}

void pending_clear(struct pending *pending)
{
    uint64_t last_id = pending->last_id;
    TAILQ_CONCAT(&pending->spare, &pending->flying, link);
    TAILQ_CONCAT(&pending->spare, &pending->ended, link);
    for (struct request *request = TAILQ_FIRST(&pending->spare), *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        destroy(request);
    }
    free(pending->buckets);
    pending_init(pending);
    pending->last_id = last_id;
}

static struct request **bucket(const struct pending *pending, uint64_t id)
{
    return &pending->buckets[id & (pending->bucket_count - 1)];
}

static void index_request(struct pending *pending, struct request *request)
{
    request->same_bucket = *bucket(pending, request->id);
    *bucket(pending, request->id) = request;
}

static bool grow(struct pending *pending)
{
    size_t count = pending->bucket_count ? 2 * pending->bucket_count : 16;
    struct request **buckets = calloc(count, sizeof(struct request *)), *request;
    if (!buckets)
        return false;
    free(pending->buckets);
    pending->buckets = buckets;
    pending->bucket_count = count;
    TAILQ_FOREACH (request, &pending->flying, link)
        index_request(pending, request);
    TAILQ_FOREACH (request, &pending->ended, link)
        index_request(pending, request);
    return true;
}

int pending_add(struct pending *pending, struct request **request)
{
    if (pending->count == MAX_PENDING)
        return FAILURE(GPUCOMM_LIMIT, "%u requests are pending; take their replies first", MAX_PENDING);
    if (pending->count == pending->bucket_count && !grow(pending))
        return FAILURE_NO_MEMORY();
    /* A `wait` can outlast a whole lap of the msgids. */
    while (pending_find(pending, (pending->last_id + 1) & PENDING_MSGID_MASK))
        pending->last_id++;
    struct request *added = TAILQ_FIRST(&pending->spare);
    if (added) {
        TAILQ_REMOVE(&pending->spare, added, link);
        pending->spare_count--;
    } else {
        added = calloc(1, sizeof *added);
        if (!added)
            return FAILURE_NO_MEMORY();
    }
    *added = (struct request){.id = ++pending->last_id, .held = added->held, .descriptor = -1};
    index_request(pending, added);
    TAILQ_INSERT_TAIL(&pending->flying, added, link);
    pending->count++;
    *request = added;
    return GPUCOMM_OK;
}

struct request *pending_find(const struct pending *pending, uint32_t msgid)
{
    struct request *request = pending->count ? *bucket(pending, msgid) : NULL;
    while (request && (request->id & PENDING_MSGID_MASK) != msgid)
        request = request->same_bucket;
    return request;
}

void pending_end(struct pending *pending, struct request *request, bool lost, const char *outcome,
                 size_t size)
{
    if (request->forgotten) {
        pending_remove(pending, request);
        return;
    }
    /* A lost request that holds nothing is reported as NO_MEMORY. */
    request->lost = !bytes_append(&request->held, outcome, size) || lost;
    request->ended = true;
    TAILQ_REMOVE(&pending->flying, request, link);
    TAILQ_INSERT_TAIL(&pending->ended, request, link);
}

void pending_forget(struct pending *pending, struct request *request)
{
    if (request->ended) {
        pending_remove(pending, request);
    } else if (!request->forgotten) {
        request->forgotten = true;
        pending->forgotten_count++;
    }
}

void pending_remove(struct pending *pending, struct request *request)
{
    struct request_list *list = request->ended ? &pending->ended : &pending->flying;
    struct request **link = bucket(pending, request->id);
    while (*link != request)
        link = &(*link)->same_bucket;
    *link = request->same_bucket;
    TAILQ_REMOVE(list, request, link);
    pending->count--;
    pending->forgotten_count -= request->forgotten;
    if (request->descriptor >= 0 || pending->spare_count == MAX_SPARE) {
        destroy(request);
        return;
    }
    bytes_consume(&request->held, bytes_size(&request->held), SPARE_HELD_BYTES);
    TAILQ_INSERT_HEAD(&pending->spare, request, link);
    pending->spare_count++;
}
