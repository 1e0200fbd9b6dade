/* Gathers the queries that wait for an index into one scan, and hands back their answers. A scan starts as
 * soon as the index and a desk are free. A desk is mapped memory, where the card reads queries and writes
 * answers. Loop thread. */
#include <bsd/stdlib.h>
#include <errno.h>
#include <sys/mman.h>

#include "daemon/index/internal.h"

#define DESKS 8
#define DESK_BYTES MIB(1)
#define ZEROS_BYTES (INDEX_MAX_DIMS * sizeof(float))
/* More ids than this are copied to the card. */
#define DESK_AMONG_BYTES (DESK_BYTES / 4)
/* Together these keep a scan's scratch small enough to come from the arena, at once. */
#define QUERIES_SCRATCH_BYTES MIB(18)
#define PARTS_SCRATCH_BYTES MIB(12)
#define LEAST_PARTS 64
/* With this many groups for each of the best k, few groups hold two rows that need a score. */
#define GROUPS_FOR_HIT 256
/* Once the codes have been of little use to this many lone queries in a row, only one in WEAK_RETRY tries
 * them. */
#define WEAK_RUN 3
#define WEAK_RETRY 16
#define TEAM_WARPS (OP_CARD_WIDTH / 32)
#define GATHER_TILE_IDS 4096

struct index_desk {
    struct index *index; /* NULL while it is free */
    char *host;
    uint64_t address, used_bytes;
    struct index_scan scan;
    struct index_run run;
    struct block scratch;
    struct copy copy;
    struct search_array among; /* on the card, or still to be copied there */
    int priority;
    bool is_plain;       /* every row is scored, and the codes are not read */
    uint32_t tiles;      /* that `rescore` may have */
    uint32_t next_heavy; /* the first query that has not been looked at for it */
    uint32_t share_count;
    /* Some queries of one search, and where their answers lie if they are for the host. */
    struct share {
        struct index_search *search; /* NULL once it has left */
        uint64_t first, places[SEARCH_ARRAYS];
        uint32_t count;
    } shares[INDEX_MAX_QUERIES];
};

static struct index_desk desks[DESKS];
static TAILQ_HEAD(, index) turns = TAILQ_HEAD_INITIALIZER(turns);
static uint64_t zeros, salt;

static void deal(struct later *later);
static struct later dealer = {.run = deal};

int scan_init(struct error *error)
{
    uint64_t size_bytes = ZEROS_BYTES + DESKS * DESK_BYTES;
    char *host = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (host == MAP_FAILED)
        return error_set(error, ERROR_NO_MEMORY, "cannot map memory for searches: %s", strerror(errno));
    if (backend->pin(host, size_bytes, &zeros, error))
        return -1;
    for (uint64_t i = 0, offset = ZEROS_BYTES; i < DESKS; i++, offset += DESK_BYTES) {
        desks[i].host = host + offset;
        desks[i].address = zeros + offset;
    }
    arc4random_buf(&salt, sizeof salt);
    return 0;
}

uint64_t scan_zeros(void)
{
    return zeros;
}

void scan_offer(struct index *index)
{
    if (index->wants_desk || index->desk || index->claimed || index->is_loading || !search_is_waiting(index))
        return;
    index->wants_desk = true;
    TAILQ_INSERT_TAIL(&turns, index, desk_link);
    later_schedule(&dealer);
}

void scan_withdraw(struct index *index)
{
    if (index->wants_desk)
        TAILQ_REMOVE(&turns, index, desk_link);
    index->wants_desk = false;
}

bool scan_detach(struct index_search *search)
{
    struct index_desk *desk = search->index->desk;
    for (int i = 0; i < SEARCH_ARRAYS; i++)
        if (search->arrays[i].address ||
            (search->is_among && search->arrays[i].size_bytes > DESK_AMONG_BYTES))
            return false;
    for (uint32_t i = 0; i < desk->share_count; i++)
        if (desk->shares[i].search == search)
            desk->shares[i].search = NULL;
    return true;
}

static struct index_ask *asks_of(const struct index_desk *desk)
{
    return (struct index_ask *)(void *)desk->host;
}

static uint32_t bulk_teams(void)
{
    return card.teams - card.express_teams;
}

static uint32_t groups_in_tile(uint32_t queries)
{
    return TEAM_WARPS / howmany(queries, INDEX_WARP_QUERIES);
}

/* Longer groups leave less to write and read, and shorter ones more tiles and less to score. */
static uint32_t choose_group_rows(const struct index_store *store, uint32_t queries, uint32_t k)
{
    uint32_t least = MAX(GROUPS_FOR_HIT * k, groups_in_tile(queries) * bulk_teams() * 3 / 2),
             rows = INDEX_BLOCK_ROWS;
    while (rows > INDEX_STRIP_ROWS && store->rows / rows < least)
        rows /= 2;
    return rows;
}

/* How many queries fit a scan whose greatest k is this. */
static uint32_t most_queries(const struct index_store *store, uint32_t k)
{
    uint64_t groups = howmany(store->rows, choose_group_rows(store, 1, k));
    uint64_t size_bytes = sizeof(struct index_query) + INDEX_QUERY_VALUES(store) * (sizeof(double) + 1) +
                          groups * sizeof(struct index_top) + INDEX_LIST_HITS(k) * sizeof(struct index_hit);
    return (uint32_t)MIN(MAX(QUERIES_SCRATCH_BYTES / size_bytes, 1), INDEX_MAX_QUERIES);
}

/* Gives the card's address of `count` queries' part of an array. One on the host gets room on the desk. */
static uint64_t lay_out(struct index_desk *desk, struct share *share, enum search_field field)
{
    const struct search_array *array = &share->search->arrays[field];
    uint64_t offset = share->first * array->stride_bytes, place = share->places[field] = desk->used_bytes;
    uint64_t size_bytes = (uint64_t)(share->count - 1) * array->stride_bytes + array->size_bytes;
    if (!array->host || !size_bytes)
        return array->address && size_bytes ? array->address + offset : 0;
    if (field != SEARCH_IDS && field != SEARCH_SCORES)
        memcpy(desk->host + place, array->host + offset, size_bytes);
    desk->used_bytes += ROUND_UP(size_bytes, 16);
    return desk->address + place;
}

/* False if none of its queries fit. */
static bool take_share(struct index_desk *desk, struct index_search *search)
{
    struct index_scan *scan = &desk->scan;
    uint32_t k = MAX(scan->most_k, search->k);
    uint64_t query_bytes = 0, most = search->is_among ? INDEX_MAX_HEAVY : INDEX_MAX_QUERIES,
             addresses[SEARCH_AMONG];
    for (int i = 0; i < SEARCH_AMONG; i++)
        query_bytes += ROUND_UP(search->arrays[i].size_bytes, 16);
    most = MIN(most, most_queries(&scan->store, k));
    uint64_t free_bytes = DESK_BYTES - desk->used_bytes - (search->is_among ? DESK_AMONG_BYTES : 0);
    uint64_t count =
        MIN(MIN(most - MIN(most, scan->count), free_bytes / query_bytes), search->count - search->taken);
    if (!count || search->is_on_desk)
        return false;
    struct share *share = &desk->shares[desk->share_count++];
    *share = (struct share){.search = search, .first = search->taken, .count = (uint32_t)count};
    for (int i = 0; i < SEARCH_AMONG; i++)
        addresses[i] = lay_out(desk, share, i);
    scan->has_ranges |= addresses[SEARCH_LOW] || addresses[SEARCH_HIGH];
    scan->most_k = k;
    for (; count; count--) {
        asks_of(desk)[scan->count++] = (struct index_ask){addresses[SEARCH_QUERY],
                                                          addresses[SEARCH_LOW],
                                                          addresses[SEARCH_HIGH],
                                                          addresses[SEARCH_IDS],
                                                          addresses[SEARCH_SCORES],
                                                          search->k,
                                                          0};
        for (int i = 0; i < SEARCH_AMONG; i++)
            addresses[i] += search->arrays[i].stride_bytes;
    }
    desk->priority = MIN(desk->priority, search->priority);
    search_take(search, share->count);
    return true;
}

static void take_batch(struct index_desk *desk)
{
    struct search_queue *queues[PRIORITIES + 1];
    search_choose(desk->index, queues);
    for (struct search_queue **queue = queues; *queue; queue++)
        for (struct index_search *search; (search = TAILQ_FIRST(*queue)) && take_share(desk, search);)
            if (search->is_among)
                return;
}

static uint64_t append(uint64_t *end, uint64_t size_bytes)
{
    uint64_t start = *end;
    *end += ROUND_UP(size_bytes, 256);
    return start;
}

/* Returns the end of the scratch that starts at `end`. */
static uint64_t place_scratch(struct index_desk *desk, uint64_t end)
{
    struct index_scan *scan = &desk->scan;
    uint64_t count = scan->count, pitch = scan->store.pitch, whole = ROUND_UP(count, INDEX_WARP_QUERIES);
    uint64_t hit_bytes = sizeof(struct index_hit);
    scan->queries = append(&end, whole * sizeof(struct index_query));
    scan->values = append(&end, count * INDEX_QUERY_VALUES(&scan->store) * sizeof(double));
    scan->codes = append(&end, whole * pitch);
    scan->lists = append(&end, MAX(count, desk->tiles) * INDEX_LIST_HITS(scan->most_k) * hit_bytes);
    scan->pools = append(&end, (uint64_t)desk->tiles * scan->most_k * hit_bytes);
    if (!desk->is_plain)
        scan->tops = append(&end, count * scan->groups * sizeof(struct index_top));
    if (!scan->set_mask)
        return end;
    scan->set = append(&end, (scan->set_mask + 1) * sizeof(int64_t));
    scan->among = append(&end, desk->among.host ? desk->among.size_bytes : 0);
    return end;
}

static void on_scratch_released(struct block *block)
{
    CONTAINER(block, struct index_desk, scratch)->index = NULL;
    if (!TAILQ_EMPTY(&turns))
        later_schedule(&dealer);
}

static void end_scan(struct index_desk *desk, const struct error *error)
{
    struct index *index = desk->index;
    for (const struct share *share = desk->shares; share < desk->shares + desk->share_count; share++) {
        for (int i = SEARCH_IDS; i <= SEARCH_SCORES && share->search && !error; i++) {
            const struct search_array *array = &share->search->arrays[i];
            if (array->host)
                memcpy(array->host + share->first * array->size_bytes, desk->host + share->places[i],
                       (size_t)share->count * array->size_bytes);
        }
        if (share->search)
            search_give_back(share->search, error);
    }
    index->desk = NULL;
    if (heap_release(&desk->scratch, on_scratch_released))
        on_scratch_released(&desk->scratch);
    if (index->claimed)
        index->claimed(index->claimant);
    else
        scan_offer(index);
    /* The card does not wait for many replies. After a few, their lanes' next queries may still join. */
    if (desk->scan.count > INDEX_WARP_QUERIES)
        deal(&dealer);
}

/* Takes the next heavy queries, up to about one plain scan's work. False if there are none. */
static bool choose_heavy(struct index_desk *desk, struct index_step *steps)
{
    struct index_scan *scan = &desk->scan;
    uint64_t rows = 0;
    for (scan->heavy_count = 0; desk->next_heavy < scan->count && scan->heavy_count < INDEX_MAX_HEAVY &&
                                (desk->is_plain || rows <= scan->store.rows);
         desk->next_heavy++) {
        rows += asks_of(desk)[desk->next_heavy].rows_left;
        if (desk->is_plain || asks_of(desk)[desk->next_heavy].rows_left)
            scan->heavy[scan->heavy_count++] = (unsigned char)desk->next_heavy;
    }
    if (!scan->heavy_count)
        return false;
    stats.counters.heavy_queries += scan->set ? 0 : scan->heavy_count;
    scan->parts = MAX(MIN(desk->tiles / scan->heavy_count, scan->store.rows / INDEX_BLOCK_ROWS), 1);
    steps[INDEX_RESCORE] = (struct index_step){(uint64_t)scan->parts * scan->heavy_count, 1};
    steps[INDEX_MERGE] = (struct index_step){scan->heavy_count, 1};
    return true;
}

static void on_run_ended(struct run *run, enum outcome outcome, const char *message)
{
    (void)outcome, (void)message;
    struct index_desk *desk = CONTAINER(run, struct index_desk, run.run);
    struct index_step steps[INDEX_SCAN_STEPS] = {0};
    if (!desk->is_plain && desk->scan.count == 1 && asks_of(desk)->rows_left <= desk->scan.store.rows / 2)
        desk->index->weak_run = 0;
    if (!choose_heavy(desk, steps)) {
        end_scan(desk, NULL);
        return;
    }
    index_run_scan(&desk->run, &desk->scan, steps, desk->priority, on_run_ended);
}

static void start_scan(struct index_desk *desk)
{
    struct index_scan *scan = &desk->scan;
    struct index_step steps[INDEX_SCAN_STEPS] = {[INDEX_PREPARE] = {scan->count, 1}};
    if (scan->set) {
        steps[INDEX_PREPARE].items += howmany(scan->set_mask + 1, INDEX_CLEAR_ENTRIES);
        steps[INDEX_GATHER] = (struct index_step){desk->among.size_bytes / sizeof(int64_t), GATHER_TILE_IDS};
    }
    if (desk->is_plain) {
        choose_heavy(desk, steps);
    } else {
        steps[INDEX_SCAN] = (struct index_step){scan->groups, groups_in_tile(scan->count)};
        steps[INDEX_FINISH] = (struct index_step){scan->count, 1};
    }
    stats.counters.scans++;
    stats.counters.queries += scan->count;
    index_run_scan(&desk->run, scan, steps, desk->priority, on_run_ended);
}

static void on_among_copied(struct copy *copy)
{
    start_scan(CONTAINER(copy, struct index_desk, copy));
}

static void on_scratch_placed(struct block *block)
{
    struct index_desk *desk = CONTAINER(block, struct index_desk, scratch);
    const struct search_array *among = &desk->among;
    struct error error;
    if (!block->address) {
        heap_explain(block, "a search's scratch", &error);
        end_scan(desk, &error);
        return;
    }
    place_scratch(desk, block->address);
    if (among->host) {
        desk->copy = (struct copy){.user = desk->shares[0].search->user,
                                   .address = desk->scan.among,
                                   .host = among->host,
                                   .size_bytes = among->size_bytes,
                                   .up = true,
                                   .done = on_among_copied};
        copy_start(&desk->copy);
        return;
    }
    desk->scan.among = among->address;
    start_scan(desk);
}

static void take_among(struct index_desk *desk)
{
    desk->among = desk->shares[0].search->arrays[SEARCH_AMONG];
    if (desk->among.size_bytes <= DESK_AMONG_BYTES)
        desk->among = (struct search_array){.address = lay_out(desk, desk->shares, SEARCH_AMONG),
                                            .size_bytes = desk->among.size_bytes};
    for (desk->scan.set_mask = 63; desk->scan.set_mask < 2 * desk->among.size_bytes / sizeof(int64_t);)
        desk->scan.set_mask = 2 * desk->scan.set_mask + 1;
}

static void begin_scan(struct index_desk *desk, struct index *index)
{
    struct index_scan *scan = &desk->scan;
    *scan = (struct index_scan){.store = index->store, .asks = desk->address, .salt = salt};
    desk->index = index;
    desk->used_bytes = INDEX_MAX_QUERIES * sizeof(struct index_ask);
    desk->share_count = desk->next_heavy = 0;
    desk->among = (struct search_array){0};
    desk->priority = PRIORITY_LOW;
    index->desk = desk;
    take_batch(desk);
    bool is_among = desk->shares[0].search->is_among;
    if (is_among)
        take_among(desk);
    index->batches++;
    desk->is_plain =
        is_among || (scan->count == 1 && ++index->weak_run > WEAK_RUN && index->weak_run % WEAK_RETRY);
    scan->group_rows =
        desk->is_plain ? INDEX_BLOCK_ROWS : choose_group_rows(&scan->store, scan->count, scan->most_k);
    scan->groups = howmany(scan->store.rows, scan->group_rows);
    uint64_t part_bytes = (scan->most_k + INDEX_LIST_HITS(scan->most_k)) * sizeof(struct index_hit);
    desk->tiles = (uint32_t)MIN(MAX(bulk_teams(), LEAST_PARTS), PARTS_SCRATCH_BYTES / part_bytes);
    if (heap_allocate(&desk->scratch, place_scratch(desk, 0), false, on_scratch_placed))
        on_scratch_placed(&desk->scratch);
}

static void deal(struct later *later)
{
    later_cancel(later);
    for (struct index_desk *desk = desks; desk < desks + DESKS && !TAILQ_EMPTY(&turns);) {
        struct index *index = TAILQ_FIRST(&turns);
        if (desk->index) {
            desk++;
            continue;
        }
        scan_withdraw(index);
        if (search_is_waiting(index))
            begin_scan(desk, index);
    }
}
