/* index search. Queries go in parts, and results that must be written as whole arrays wait in scratch space.
 * Main thread. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/cli/file/numeral.h"
#include "client/cli/index/integers.h"
#include "client/cli/meter.h"
#include "client/cli/results.h"
#include "client/cli/verbs/verbs.h"

#define DEFAULT_K 10
#define PART_QUERIES 256u  /* of the widest kind, they are MATRIX_PART_BYTES */
#define MAX_AMONG 6000000u /* the rest of a message */

static const struct {
    const char *name;
    gpucomm_dtype dtype;
} outputs[] = {{"ids", GPUCOMM_I64}, {"scores", GPUCOMM_F32}};
#define OUTPUTS 2

struct search {
    struct form form;
    struct matrix queries;
    uint64_t k;
    int64_t low[FORM_MAX_FIELDS], high[FORM_MAX_FIELDS];
    gpucomm_array among;
    float *part;
    bool as_arrays;
    struct spool arrays[OUTPUTS];
};

static enum cli_status read_ranges(struct search *search)
{
    const char *texts[FORM_MAX_FIELDS];
    enum cli_status status = form_match_fields(&search->form, OPTION_WHERE, texts);
    for (int i = 0; i < search->form.field_count && !status; i++)
        status = integers_parse_range(search->form.fields[i], texts[i] ? texts[i] : "..", &search->low[i],
                                      &search->high[i]);
    return status;
}

static enum cli_status confirm_ranges(const struct search *search)
{
    return option_given(OPTION_WHERE) ? form_confirm(&search->form) : CLI_OK;
}

static enum cli_status read_among(struct search *search, unsigned *uses)
{
    const char *text = option_text(OPTION_AMONG);
    struct integers ids = {0};
    if (integers_are_within(text, &search->queries))
        return cli_fail(CLI_USAGE, "--among holds for all queries, so it cannot be a column of theirs");
    enum cli_status status = integers_read(&ids, "--among", text, &search->queries);
    if (!status && !(status = integers_check_count(&ids, "--among", MAX_AMONG))) {
        int64_t *values = calloc(ids.count + 1, sizeof *values);
        search->among = (gpucomm_array){GPUCOMM_I64, 1, {ids.count}, values};
        if (values)
            integers_copy(&ids, 0, ids.count, values, 1);
        else
            status = cli_fail(CLI_REFUSED, "out of memory");
    }
    *uses |= ids.uses;
    integers_free(&ids);
    return status;
}

static enum cli_status read_search(struct search *search, const char *name)
{
    unsigned uses = 0;
    enum cli_status status = form_fetch(&search->form, name);
    if (status || (status = read_ranges(search)) ||
        (status = matrix_open(&search->queries, &search->form, 1u << DTYPE_F32)) ||
        (status = matrix_check_finite(&search->queries, DTYPE_F32)) ||
        (option_given(OPTION_AMONG) && (status = read_among(search, &uses))))
        return status;
    return options_check_uses(uses | search->queries.input.uses);
}

static enum cli_status run_part(const struct search *search, uint64_t count, gpucomm_array results[OUTPUTS])
{
    uint64_t fields = (uint64_t)search->form.field_count;
    gpucomm_array query = {GPUCOMM_F32, 2, {count, search->form.dims}, search->part};
    gpucomm_array low = {GPUCOMM_I64, 1, {fields}, search->low},
                  high = {GPUCOMM_I64, 1, {fields}, search->high};
    bool ranged = option_given(OPTION_WHERE);
    gpucomm_value args[] = {gpucomm_text("index", search->form.name),
                            gpucomm_inline("query", &query),
                            gpucomm_uint("k", search->k),
                            ranged ? gpucomm_inline("low", &low) : gpucomm_nil("low"),
                            ranged ? gpucomm_inline("high", &high) : gpucomm_nil("high"),
                            search->among.data ? gpucomm_inline("among", &search->among)
                                               : gpucomm_nil("among")};
    const gpucomm_value *result;
    gpucomm *client;
    enum cli_status status = cli_connect(&client);
    if (status ||
        (status = cli_check(gpucomm_call(client, "run",
                                         GPUCOMM_ITEMS(gpucomm_text("op", "index.search"),
                                                       gpucomm_map("args", args, sizeof args / sizeof *args),
                                                       option_value("priority", OPTION_PRIORITY)),
                                         &result))))
        return status;
    for (int i = 0; i < OUTPUTS; i++) {
        if (!gpucomm_to_array(gpucomm_get(gpucomm_get(result, "outputs"), outputs[i].name), &results[i]) ||
            !results[i].data || results[i].dtype != outputs[i].dtype ||
            gpucomm_array_count(&results[i]) != count * search->k)
            return cli_fail(CLI_UNREACHABLE, "PROTOCOL: the reply to index.search lacks its %s",
                            outputs[i].name);
    }
    return CLI_OK;
}

static void print_lines(const struct search *search, uint64_t first_query,
                        const gpucomm_array results[OUTPUTS])
{
    const int64_t *ids = results[0].data;
    const float *scores = results[1].data;
    char text[NUMBER_TEXT_BYTES];
    if (isatty(STDOUT_FILENO)) /* the lines themselves show progress, and a bar would be drawn among them */
        meter_stop();
    for (uint64_t i = 0; i < gpucomm_array_count(&results[0]); i++) {
        if (ids[i] < 0)
            continue;
        if (!search->queries.is_vector)
            printf("%" PRIu64 " ", first_query + i / search->k);
        printf("%" PRId64 " %s\n", ids[i], numeral_format(DTYPE_F32, &scores[i], text));
    }
}

static enum cli_status keep_results(struct search *search, const gpucomm_array results[OUTPUTS])
{
    struct error error;
    for (int i = 0; i < OUTPUTS; i++) {
        struct spool *spool = &search->arrays[i];
        if ((spool->descriptor < 0 && spool_create(spool, &error)) ||
            spool_write(spool, spool->size_bytes, results[i].data,
                        gpucomm_array_count(&results[i]) * gpucomm_dtype_size(results[i].dtype), &error))
            return cli_fail(CLI_USAGE, "%s", error.text);
    }
    return CLI_OK;
}

static enum cli_status run_parts(struct search *search)
{
    uint64_t total = search->queries.rows, row_bytes = search->form.dims * sizeof(float);
    enum cli_status status = CLI_OK;
    if (!(search->part = malloc(PART_QUERIES * row_bytes)))
        return cli_fail(CLI_REFUSED, "out of memory");
    meter_start_rows("index search", search->form.name, total * row_bytes);
    for (uint64_t at = 0; at < total && !status && !ferror(stdout); at += PART_QUERIES) {
        uint64_t count = MIN(total - at, PART_QUERIES);
        gpucomm_array results[OUTPUTS] = {0};
        if ((status = matrix_take(&search->queries, search->part, count * row_bytes)) ||
            (status = confirm_ranges(search)) || (status = run_part(search, count, results)))
            break;
        if (search->as_arrays)
            status = keep_results(search, results);
        else
            print_lines(search, at, results);
        meter_set((at + count) * row_bytes);
    }
    meter_stop();
    return status ? status
                  : confirm_ranges(search); /* the last part may have come just after a replacement */
}

/* As `run` would show the whole result. */
static enum cli_status show_arrays(const struct search *search)
{
    gpucomm_value shape[] = {gpucomm_uint(NULL, search->queries.rows), gpucomm_uint(NULL, search->k)};
    gpucomm_value keys[OUTPUTS][3], arrays[OUTPUTS];
    size_t skipped = search->queries.is_vector;
    void *maps[OUTPUTS];
    enum cli_status status = CLI_OK;
    for (int i = 0; i < OUTPUTS; i++) {
        const struct spool *spool = &search->arrays[i];
        maps[i] = spool->size_bytes
                      ? mmap(NULL, spool->size_bytes, PROT_READ, MAP_SHARED, spool->descriptor, 0)
                      : NULL;
        if (maps[i] == MAP_FAILED)
            status = cli_fail(CLI_REFUSED, "cannot map the %s: %s", outputs[i].name, strerror(errno));
        keys[i][0] = gpucomm_text("dtype", gpucomm_dtype_name(outputs[i].dtype));
        keys[i][1] = gpucomm_list("shape", shape + skipped, 2 - skipped);
        keys[i][2] = gpucomm_bytes("data", maps[i], spool->size_bytes);
        arrays[i] = gpucomm_map(outputs[i].name, keys[i], 3);
    }
    gpucomm_value all = gpucomm_map("outputs", arrays, OUTPUTS), result = gpucomm_map(NULL, &all, 1);
    if (!status)
        status = results_show(&result);
    for (int i = 0; i < OUTPUTS; i++) {
        if (maps[i] && maps[i] != MAP_FAILED)
            munmap(maps[i], search->arrays[i].size_bytes);
    }
    return status;
}

/* A search of many queries is long, so an output that can never be written is refused before it. */
static enum cli_status check_outputs(void)
{
    const char *word;
    for (int i = 0; (word = option_each(OPTION_OUTPUT, i)); i++) {
        if (strncmp(word, "ids=", strlen("ids=")) != 0 && strncmp(word, "scores=", strlen("scores=")) != 0)
            return cli_fail(CLI_USAGE, "-o %s: give -o ids=FILE or -o scores=FILE", word);
    }
    return CLI_OK;
}

enum cli_status verb_index_search(char **words)
{
    struct search search = {.k = option_number(OPTION_NEAREST, DEFAULT_K),
                            .as_arrays = option_given(OPTION_JSON) || option_given(OPTION_OUTPUT) ||
                                         option_given(OPTION_FORMAT),
                            .arrays = {SPOOL_CLOSED, SPOOL_CLOSED}};
    matrix_init(&search.queries, words[1]);
    enum cli_status status = check_outputs();
    if (!status && !(status = read_search(&search, words[0])) && !(status = results_open(NULL)) &&
        !(status = run_parts(&search)) && search.as_arrays)
        status = show_arrays(&search);
    results_close();
    for (int i = 0; i < OUTPUTS; i++)
        spool_close(&search.arrays[i]);
    matrix_close(&search.queries);
    free((void *)search.among.data);
    free(search.part);
    return status;
}
