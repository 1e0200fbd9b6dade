/* Indexes. Row `id` is the point (id, 0, ...), so distances are known without a search. */
#include <math.h>

#include "tests/lib/scenario.h"

#define ROWS 100
#define WIDE 16384
#define WIDE_ROWS 1100 /* in f32, more than a message */

static gpucomm_array integers(const int64_t *data, uint64_t count)
{
    return (gpucomm_array){GPUCOMM_I64, 1, {count}, data};
}

/* Its fields are id % 3 and 2000 + id. */
static void make_line(gpucomm *client, const char *name, int64_t first_id)
{
    int64_t ids[ROWS], fields[ROWS][2];
    float vectors[ROWS][2] = {{0}};
    uint64_t written;
    for (int i = 0; i < ROWS; i++) {
        ids[i] = first_id + i;
        vectors[i][0] = (float)i;
        fields[i][0] = i % 3;
        fields[i][1] = 2000 + i;
    }
    gpucomm_value names[] = {gpucomm_text(NULL, "tenant"), gpucomm_text(NULL, "year")};
    OK(gpucomm_index_create(client, name, 2, GPUCOMM_ITEMS(gpucomm_list("fields", names, 2)), 0));
    OK(gpucomm_index_upsert(client, &(gpucomm_rows){name, GPUCOMM_F32, 2, 2, ids, ROWS}, vectors, *fields,
                            &written));
    CHECK(written == ROWS);
}

/* -1 if there is no such index. */
static int64_t count_rows(gpucomm *client, const char *name)
{
    gpucomm_value *list;
    int64_t rows = -1;
    OK(gpucomm_indexes(client, &list));
    for (size_t i = 0; i < list->count; i++) {
        if (!strcmp(gpucomm_to_text(gpucomm_get(&list->as.items[i], "name"), ""), name))
            rows = gpucomm_to_int(gpucomm_get(&list->as.items[i], "rows"), -2);
    }
    free(list);
    return rows;
}

static bool finds(gpucomm *client, float x, const gpucomm_filter *filter, const int64_t expected[3])
{
    gpucomm_array query = vector((float[]){x, 0}, 2);
    int64_t ids[3];
    float scores[3];
    OK(gpucomm_index_search(client, "line", &query, 3, filter, ids, scores));
    for (int i = 0; i < 3; i++)
        CHECK(ids[i] < 0 ? isnan(scores[i]) : scores[i] == ((float)ids[i] - x) * ((float)ids[i] - x));
    return !memcmp(ids, expected, sizeof ids);
}

static void rows_are_written_read_and_removed(gpucomm *client)
{
    int64_t ids[] = {INT64_MAX, 7, INT64_MAX - 98}, fields[3][2];
    gpucomm_rows rows = {"line", GPUCOMM_F32, 2, 2, ids, 3};
    float vectors[3][2];
    uint8_t found[3];
    uint64_t removed;
    make_line(client, "line", INT64_MAX - 99);
    OK(gpucomm_index_read(client, &rows, found, vectors, *fields));
    CHECK(found[0] && !found[1] && found[2] && vectors[0][0] == 99 && vectors[1][0] == 0 &&
          vectors[2][0] == 1);
    CHECK(!memcmp(fields, (int64_t[]){0, 2099, 0, 0, 1, 2001}, sizeof fields));
    OK(gpucomm_index_remove(client, "line", ids, 2, &removed));
    CHECK(removed == 1 && count_rows(client, "line") == ROWS - 1);
    OK(gpucomm_index_read(client, &rows, found, NULL, NULL));
    CHECK(!found[0] && !found[1] && found[2]);

    gpucomm_rows none = {"line", GPUCOMM_F32, 2, 2, NULL, 0};
    OK(gpucomm_index_upsert(client, &none, NULL, NULL, NULL));
    OK(gpucomm_index_read(client, &none, NULL, NULL, NULL));
    OK(gpucomm_index_remove(client, "line", NULL, 0, NULL));
    OK(gpucomm_index_delete(client, "line"));
    CHECK(count_rows(client, "line") == -1);
    FAILS(gpucomm_index_upsert(client, &none, NULL, NULL, NULL), GPUCOMM_NOT_FOUND, "line");
}

static void rows_of_another_form_are_refused(gpucomm *client)
{
    int64_t id = 1, field = 0;
    float value = 0;
    make_line(client, "line", 0);
    FAILS(gpucomm_index_read(client, &(gpucomm_rows){"line", GPUCOMM_F32, 1, 2, &id, 1}, NULL, &value, NULL),
          GPUCOMM_BAD_ARGUMENT, "has 2 dims");
    FAILS(gpucomm_index_read(client, &(gpucomm_rows){"line", GPUCOMM_F32, 2, 1, &id, 1}, NULL, NULL, &field),
          GPUCOMM_BAD_ARGUMENT, "and 2 fields");
    FAILS(gpucomm_index_read(client, &(gpucomm_rows){"line", GPUCOMM_F16, 2, 2, &id, 1}, NULL, &value, NULL),
          GPUCOMM_BAD_ARGUMENT, "is f32, not f16");
    FAILS(gpucomm_index_upsert(client, &(gpucomm_rows){"line", GPUCOMM_F64, 2, 2, &id, 1}, &value, &field,
                               NULL),
          GPUCOMM_BAD_ARGUMENT, "f32 or f16");
    FAILS(gpucomm_index_upsert(client, &(gpucomm_rows){"line", GPUCOMM_F32, 1u << 30, 0, &id, 1}, &value,
                               NULL, NULL),
          GPUCOMM_BAD_ARGUMENT, "more dims");
    FAILS(
        gpucomm_index_upsert(client, &(gpucomm_rows){"line", GPUCOMM_F32, 2, 2, &id, 1}, &value, NULL, NULL),
        GPUCOMM_BAD_ARGUMENT, "NULL");
    FAILS(gpucomm_index_remove(client, "line", NULL, 1, NULL), GPUCOMM_BAD_ARGUMENT, "NULL");
    FAILS(gpucomm_index_create(client, "other", 2, NULL, 0, GPUCOMM_TEMP), GPUCOMM_BAD_ARGUMENT, "flags");
    FAILS(gpucomm_index_create(client, "line", 2, NULL, 0, 0), GPUCOMM_EXISTS, "line");
    OK(gpucomm_index_delete(client, "line"));
}

static void searches_heed_ranges_and_ids(gpucomm *client)
{
    gpucomm_array low = integers((int64_t[]){1, 2020}, 2), high = integers((int64_t[]){1, 2026}, 2);
    gpucomm_array among = integers((int64_t[]){90, -1, 22, 500}, 4), nothing = integers(NULL, 0);
    make_line(client, "line", 0);
    CHECK(finds(client, 50, NULL, (int64_t[]){50, 49, 51}));
    CHECK(finds(client, 0, &(gpucomm_filter){.low = &low}, (int64_t[]){20, 22, 23}));
    CHECK(finds(client, 50, &(gpucomm_filter){&low, &high, NULL}, (int64_t[]){25, 22, -1}));
    CHECK(finds(client, 50, &(gpucomm_filter){.among = &among}, (int64_t[]){22, 90, -1}));
    CHECK(finds(client, 50, &(gpucomm_filter){&low, &high, &among}, (int64_t[]){22, -1, -1}));
    CHECK(finds(client, 50, &(gpucomm_filter){.among = &nothing}, (int64_t[]){-1, -1, -1}));

    gpucomm_array two = {GPUCOMM_F32, 2, {2, 2}, (float[]){10, 0, 10, 0}};
    gpucomm_array each = {GPUCOMM_I64, 2, {2, 2}, (int64_t[]){0, 2040, 2, 2060}};
    int64_t ids[4];
    OK(gpucomm_index_search(client, "line", &two, 2, &(gpucomm_filter){.low = &each}, ids, NULL));
    CHECK(!memcmp(ids, (int64_t[]){40, 41, 62, 65}, sizeof ids));
    FAILS(gpucomm_index_search(client, "line", &two, 2049, NULL, NULL, NULL), GPUCOMM_BAD_ARGUMENT, "2048");
    OK(gpucomm_index_delete(client, "line"));
}

static void a_search_lane_follows_a_rename(gpucomm *client)
{
    gpucomm_array query_form = vector(NULL, 2), low_form = integers(NULL, 2);
    gpucomm_lane *lane;
    make_line(client, "line", 0);
    make_line(client, "next", 1000);
    OK(gpucomm_lane_open(
        client, "index.search", GPUCOMM_ITEMS(gpucomm_text("index", "line"), gpucomm_int("k", 1)),
        GPUCOMM_ITEMS(gpucomm_inline("query", &query_form), gpucomm_inline("low", &low_form)), NULL, 0,
        &lane));
    float *query = gpucomm_lane_input(lane, "query", NULL);
    int64_t *low = gpucomm_lane_input(lane, "low", NULL);
    const int64_t *id = gpucomm_lane_output(lane, "ids", NULL);
    for (int i = 0; i < ROWS; i++) {
        query[0] = (float)i;
        low[1] = 2000 + i % 2 * 50;
        OK(gpucomm_lane_call(lane, GPUCOMM_FOREVER));
        CHECK(*id == (i % 2 && i < 50 ? 50 : i));
    }
    FAILS(gpucomm_index_rename(client, "next", "line", 0), GPUCOMM_EXISTS, "line");
    OK(gpucomm_index_rename(client, "next", "line", GPUCOMM_REPLACE));
    OK(gpucomm_lane_call(lane, GPUCOMM_FOREVER));
    CHECK(*id == 1099 && count_rows(client, "next") == -1);
    OK(gpucomm_index_delete(client, "line"));
    CHECK(gpucomm_lane_call(lane, GPUCOMM_FOREVER) == GPUCOMM_CANCELLED);
    gpucomm_lane_close(lane);
}

static float wide[WIDE_ROWS][WIDE];
static int64_t wide_ids[WIDE_ROWS], wide_fields[WIDE_ROWS];
static const gpucomm_rows wide_rows = {"wide", GPUCOMM_F32, WIDE, 1, wide_ids, WIDE_ROWS};

static void make_wide(gpucomm *client, const char *dtype)
{
    for (int i = 0; i < WIDE_ROWS; i++) {
        wide_fields[i] = -(wide_ids[i] = WIDE_ROWS - i);
        wide[i][WIDE - 1] = (float)i;
    }
    OK(gpucomm_index_create(client, "wide", WIDE,
                            GPUCOMM_ITEMS(gpucomm_text("dtype", dtype),
                                          gpucomm_list("fields", GPUCOMM_ITEMS(gpucomm_text(NULL, "f")))),
                            0));
}

static void more_than_a_message_goes_in_parts(gpucomm *client)
{
    uint8_t found[WIDE_ROWS];
    uint64_t count, many = 9000000;
    make_wide(client, "f32");
    OK(gpucomm_index_upsert(client, &wide_rows, wide, wide_fields, &count));
    CHECK(count == WIDE_ROWS);
    memset(wide, 0xff, sizeof wide);
    memset(wide_fields, 0, sizeof wide_fields);
    OK(gpucomm_index_read(client, &wide_rows, found, wide, wide_fields));
    for (int i = 0; i < WIDE_ROWS; i++)
        CHECK(found[i] == 1 && wide[i][0] == 0 && wide[i][WIDE - 1] == (float)i &&
              wide_fields[i] == -wide_ids[i]);
    int64_t *ids = calloc(many, sizeof *ids);
    CHECK(ids);
    ids[0] = 1;
    ids[many - 1] = 2;
    OK(gpucomm_index_remove(client, "wide", ids, many, &count));
    CHECK(count == 2 && count_rows(client, "wide") == WIDE_ROWS - 2);
    free(ids);
    OK(gpucomm_index_delete(client, "wide"));
}

static void a_bad_last_part_changes_nothing(gpucomm *client)
{
    uint64_t written = 1;
    make_wide(client, "f16");
    wide[WIDE_ROWS - 1][5] = -65520;
    FAILS(gpucomm_index_upsert(client, &wide_rows, wide, wide_fields, &written), GPUCOMM_BAD_ARGUMENT,
          "id 1 is not finite in f16");
    wide[WIDE_ROWS - 1][5] = 0;
    wide_ids[WIDE_ROWS - 1] = WIDE_ROWS;
    FAILS(gpucomm_index_upsert(client, &wide_rows, wide, wide_fields, NULL), GPUCOMM_BAD_ARGUMENT,
          "id 1100 is repeated");
    wide_ids[WIDE_ROWS - 1] = -4;
    FAILS(gpucomm_index_upsert(client, &wide_rows, wide, wide_fields, NULL), GPUCOMM_BAD_ARGUMENT,
          "id -4 is negative");
    CHECK(written == 0 && count_rows(client, "wide") == 0);
    OK(gpucomm_index_delete(client, "wide"));
}

const struct scenario scenarios[] = {
    SCENARIO(rows_are_written_read_and_removed),
    SCENARIO(rows_of_another_form_are_refused),
    SCENARIO(searches_heed_ranges_and_ids),
    SCENARIO(a_search_lane_follows_a_rename),
    SCENARIO(more_than_a_message_goes_in_parts),
    SCENARIO(a_bad_last_part_changes_nothing),
    {NULL, NULL},
};
