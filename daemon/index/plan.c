/* The host's part of an edit: checks its rows, finds their places, and keeps the file and the map of ids.
 * Runs on a thread of the pool, as the index's one running task. */
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/index/internal.h"
#include "kernels/op.h"

#define LOAD_BYTES MIB(16)
#define SAMPLE_ROWS 128
/* A mean is worth taking out if it has this share of the rows' squared length, and is not too long for
 * bound.h. */
#define CENTRE_SHARE 0.05
#define CENTRE_MOST_SQUARE 0x1p58

struct index_rows *index_rows_make(uint64_t count, const struct index_form *form, enum dtype dtype,
                                   struct error *error)
{
    uint64_t fields = form ? count * form->field_count : 0, elements = form ? count * form->dims : 0;
    struct index_rows *rows =
        malloc(sizeof *rows + (count + fields) * sizeof(int64_t) + elements * dtype_size(dtype));
    if (!rows) {
        text_no_memory(error, "these rows");
        return NULL;
    }
    int64_t *ids = (int64_t *)(void *)(rows + 1);
    *rows = (struct index_rows){count, dtype, ids, ids + count, (char *)(ids + count + fields)};
    return rows;
}

/* One allocation, as the card gets it: rows, sources, columns and vectors. */
static int stage(const struct index *index, struct edit_plan *plan, struct error *error)
{
    uint64_t count = plan->given->count, numbers_bytes = ROUND_UP(count * sizeof(uint32_t), 16);
    bool removes = plan->kind == INDEX_REMOVE;
    uint64_t vectors_at = numbers_bytes + ROUND_UP(count * (1 + index->store.fields) * sizeof(int64_t), 16);
    plan->staged_bytes = removes ? 2 * numbers_bytes : vectors_at + count * index->store.vector_bytes;
    char *memory = calloc(1, plan->staged_bytes + (removes ? numbers_bytes : 0));
    if (!memory)
        return text_no_memory(error, "these rows");
    plan->staged =
        (struct index_staged){count, (uint32_t *)(void *)memory, (int64_t *)(void *)(memory + numbers_bytes),
                              memory + (removes ? 0 : vectors_at)};
    plan->sources = removes ? (uint32_t *)(void *)(memory + numbers_bytes) : NULL;
    plan->gone = removes ? (uint32_t *)(void *)(memory + 2 * numbers_bytes) : NULL;
    return 0;
}

static float element_of(const char *vector, bool is_f16, uint32_t i)
{
    return is_f16 ? op_from_f16(((const uint16_t *)(const void *)vector)[i])
                  : ((const float *)(const void *)vector)[i];
}

/* False unless all that it has written is finite. */
static bool convert(char *to, bool to_f16, const char *from, bool from_f16, uint32_t dims)
{
    uint16_t *halves = (uint16_t *)(void *)to;
    uint32_t *words = (uint32_t *)(void *)to, carries = 0;
    if (to_f16 == from_f16)
        memcpy(to, from, (size_t)dims * (to_f16 ? 2 : 4));
    for (uint32_t i = 0; to_f16 && !from_f16 && i < dims; i++)
        halves[i] = op_to_f16(element_of(from, false, i));
    for (uint32_t i = 0; !to_f16 && from_f16 && i < dims; i++)
        words[i] = op_f32_bits(element_of(from, true, i));
    /* One more carries out of an exponent that is all ones. A staged vector is whole words. */
    uint32_t exponents = to_f16 ? 0x7c007c00 : 0x7f800000, ones = to_f16 ? 0x04000400 : 0x00800000;
    for (uint32_t i = 0; i < (to_f16 ? howmany(dims, 2) : dims); i++) {
        uint32_t word;
        memcpy(&word, to + sizeof word * i, sizeof word);
        carries |= (word & exponents) + ones;
    }
    return !(carries & (to_f16 ? 0x80008000 : 0x80000000));
}

static int check_ids(const struct index_rows *given, bool must_differ, struct error *error)
{
    struct id_map seen = {0};
    int status =
        !must_differ || id_map_reserve(&seen, given->count) ? 0 : text_no_memory(error, "these rows");
    for (uint64_t i = 0; i < given->count && !status; i++) {
        if (given->ids[i] < 0)
            status = error_set(error, ERROR_BAD_ARGUMENT, "ids: %" PRId64 " is negative", given->ids[i]);
        else if (id_map_find(&seen, given->ids[i]) != INDEX_NO_ROW)
            status = error_set(error, ERROR_BAD_ARGUMENT, "ids: %" PRId64 " is repeated", given->ids[i]);
        else if (must_differ)
            id_map_append(&seen, given->ids[i]);
    }
    id_map_clear(&seen);
    return status;
}

static void add_to_sample(struct index *index, const struct index_staged *staged)
{
    const struct index_store *store = &index->store;
    struct index_sample *sample = &index->sample;
    uint64_t taken = MIN(staged->count, SAMPLE_ROWS);
    for (uint64_t n = 0; n < taken; n++) {
        const char *vector = staged->vectors + n * staged->count / taken * store->vector_bytes;
        double square = 0, weight = (double)staged->count / (double)taken;
        for (uint32_t i = 0; i < store->dims; i++) {
            double value = element_of(vector, store->is_f16, i);
            square += value * value;
        }
        double stretch = store->metric == INDEX_COSINE && square > 0 ? 1 / sqrt(square) : 1;
        for (uint32_t i = 0; i < store->dims; i++)
            sample->sums[i] += weight * stretch * element_of(vector, store->is_f16, i);
        sample->squares += weight * stretch * stretch * square;
    }
    sample->rows += staged->count;
}

/* Any centre gives the same answers, and a good one gives them sooner. A new one has every row coded again,
 * so it is chosen only once as many rows have been written as there were at the last time. */
static int choose_centre(struct index *index, struct edit_plan *plan, struct error *error)
{
    struct index_sample *sample = &index->sample;
    uint32_t dims = index->store.dims;
    if (!sample->sums)
        sample->sums = calloc(dims, sizeof *sample->sums);
    if (!sample->sums)
        return text_no_memory(error, "these rows");
    add_to_sample(index, &plan->staged);
    if (sample->rows < sample->due_rows)
        return 0;
    double rows = (double)sample->rows, square = 0;
    for (uint32_t i = 0; i < dims; i++)
        square += sample->sums[i] / rows * (sample->sums[i] / rows);
    if (square > CENTRE_SHARE * sample->squares / rows && square < CENTRE_MOST_SQUARE) {
        /* NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): dims is at least 1 */
        plan->room.centre = malloc(dims * sizeof(float));
        if (!plan->room.centre)
            return text_no_memory(error, "these rows");
        for (uint32_t i = 0; i < dims; i++)
            plan->room.centre[i] = (float)(sample->sums[i] / rows);
    }
    plan->room.recentres = plan->room.centre || index->room.centre;
    memset(sample->sums, 0, dims * sizeof *sample->sums);
    *sample = (struct index_sample){.sums = sample->sums, .due_rows = plan->rows};
    return 0;
}

static int plan_upsert(struct index *index, struct edit_plan *plan, struct error *error)
{
    const struct index_store *store = &index->store;
    const struct index_rows *given = plan->given;
    for (uint64_t i = 0; i < given->count; i++) {
        int64_t *columns = plan->staged.columns + i * (1 + store->fields);
        uint32_t row = id_map_find(&index->map, given->ids[i]);
        plan->staged.rows[i] = row == INDEX_NO_ROW ? plan->rows++ : row;
        columns[0] = given->ids[i];
        memcpy(columns + 1, given->fields + i * store->fields, store->fields * sizeof *columns);
        if (!convert(plan->staged.vectors + i * store->vector_bytes, store->is_f16,
                     given->vectors + i * store->dims * dtype_size(given->dtype), given->dtype == DTYPE_F16,
                     store->dims))
            return error_set(error, ERROR_BAD_ARGUMENT,
                             "vectors: row %" PRIu64 ", with id %" PRId64
                             ", has a value that is not finite in %s",
                             i, given->ids[i], dtype_name(index->form.dtype));
    }
    if (plan->rows > INDEX_MAX_ROWS)
        return error_set(error, ERROR_LIMIT, "an index has at most 2^31 rows");
    return id_map_reserve(&index->map, plan->rows) ? choose_centre(index, plan, error)
                                                   : text_no_memory(error, "these rows");
}

static int lower_first(const void *a, const void *b)
{
    return (*(const uint32_t *)a > *(const uint32_t *)b) - (*(const uint32_t *)a < *(const uint32_t *)b);
}

/* The last rows that stay fill the places of those that go, so a scan never meets a gap. */
static void plan_removal(const struct index *index, struct edit_plan *plan)
{
    uint64_t found = 0, moves = 0;
    for (uint64_t i = 0; i < plan->given->count; i++)
        if ((plan->gone[found] = id_map_find(&index->map, plan->given->ids[i])) != INDEX_NO_ROW)
            found++;
    qsort(plan->gone, found, sizeof *plan->gone, lower_first);
    for (uint64_t i = 0; i < found; i++)
        if (!i || plan->gone[i] != plan->gone[i - 1])
            plan->gone[plan->removed++] = plan->gone[i];
    for (uint64_t left = plan->removed; left > moves;) {
        if (plan->gone[left - 1] == --plan->rows) {
            left--;
        } else {
            plan->staged.rows[moves] = plan->gone[moves];
            plan->sources[moves++] = plan->rows;
        }
    }
    plan->staged.count = moves;
}

static int read_file(const struct index *index, struct edit_plan *plan, struct error *error)
{
    uint64_t count = LOAD_BYTES / (index->store.vector_bytes + sizeof(int64_t[1 + INDEX_MAX_FIELDS]));
    plan->given = index_rows_make(count, &index->form, index->form.dtype, error);
    return plan->given ? index_files->load(index, &plan->cursor, plan->given, error) : -1;
}

int plan_make(struct index *index, struct edit_plan *plan, struct error *error)
{
    bool writes = plan->kind == INDEX_UPSERT || plan->kind == INDEX_LOAD;
    plan->rows = index->map.rows;
    if (plan->kind == INDEX_LOAD && read_file(index, plan, error))
        return -1;
    if (!plan->given->count)
        return 0;
    if (check_ids(plan->given, writes, error) || stage(index, plan, error))
        return -1;
    if (writes)
        return plan_upsert(index, plan, error);
    if (plan->kind == INDEX_REMOVE)
        plan_removal(index, plan);
    for (uint64_t i = 0; plan->kind == INDEX_FETCH && i < plan->given->count; i++)
        plan->staged.rows[i] = id_map_find(&index->map, plan->given->ids[i]);
    return 0;
}

int plan_commit(struct index *index, struct edit_plan *plan, struct error *error)
{
    const struct index_staged *staged = &plan->staged;
    if (index->form.keep &&
        (plan->kind == INDEX_UPSERT ? index_files->upsert(index, staged, error)
                                    : plan->removed && index_files->remove(index, plan->given, error)))
        return -1;
    for (uint64_t i = 0; i < plan->removed; i++)
        id_map_forget(&index->map, plan->gone[i]);
    for (uint64_t i = 0; i < staged->count; i++) {
        if (plan->sources)
            id_map_move(&index->map, staged->rows[i], plan->sources[i]);
        else if (staged->rows[i] == index->map.rows)
            id_map_append(&index->map, plan->given->ids[i]);
    }
    return 0;
}

void plan_drop(struct edit_plan *plan)
{
    free(plan->given);
    free(plan->staged.rows);
    room_change_drop(&plan->room);
    *plan = (struct edit_plan){.kind = plan->kind, .cursor = plan->cursor};
}
