/* get: a buffer into a file, onto standard output or as a plot. Main thread. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/json.h"
#include "client/cli/meter.h"
#include "client/cli/options.h"
#include "client/cli/pace.h"
#include "client/cli/plot.h"
#include "client/cli/results.h"
#include "client/cli/terminal.h"
#include "client/cli/transfer.h"
#include "client/cli/verbs/verbs.h"

#define FOLLOW_INTERVAL_MS 100

struct reading {
    gpucomm *client;
    gpucomm_span span;
    struct shape shape, whole_shape;
    struct phrase listed_name; /* as jobs give it, however the user spelt its owner */
    const char *path;
    int64_t round;
    bool begun;
    int plot_lines; /* that are on the screen */
    struct output output;
    struct error error;
};

static bool is_labelled(const struct reading *reading)
{
    return reading->output.format == OUTPUT_JSON && reading->span.flags & GPUCOMM_LIVE;
}

/* Only once data has come, so that a refusal leaves standard output empty. */
static int begin(struct reading *reading)
{
    if (reading->begun)
        return 0;
    reading->begun = true;
    /* The terminal or a pipe, which cannot seek, may show the data where the bar would be drawn. */
    if (lseek(fileno(reading->output.stream), 0, SEEK_CUR) < 0 && reading->output.format != OUTPUT_PLOT)
        meter_stop();
    if (is_labelled(reading))
        fputs("{\"data\": ", stdout);
    return output_begin(&reading->output, (enum dtype)reading->span.dtype, &reading->shape, &reading->error);
}

static int take_chunk(void *context, void *chunk, size_t bytes)
{
    struct reading *reading = context;
    meter_enter_chunk();
    int result = begin(reading) || output_write(&reading->output, chunk, bytes, &reading->error);
    meter_leave_chunk(bytes);
    return result;
}

static void end_json(const struct reading *reading)
{
    gpucomm_value round = reading->round < 0 ? gpucomm_nil("round") : gpucomm_int("round", reading->round);
    if (is_labelled(reading))
        printf(", \"round\": %s}", reading->round < 0 ? "null" : phrase_value(&round).text);
    if (reading->output.format == OUTPUT_JSON)
        putchar('\n');
    else
        json_print(&(gpucomm_value){.type = GPUCOMM_MAP, .count = 1, .as.items = &round});
}

/* Replaces the plot before it, if the terminal can. */
static void draw_frame(struct reading *reading)
{
    if (reading->plot_lines && terminal_is_live(stdout))
        printf("\033[%dF\033[J", reading->plot_lines);
    terminal_put(stdout, reading->span.name);
    if (reading->round >= 0)
        printf(", round %" PRId64, reading->round);
    putchar('\n');
    reading->plot_lines = 1 + plot_draw(reading->output.plot);
    fflush(stdout);
}

/* The file's header gives the shape that the buffer had before the read. */
static enum cli_status check_form(const struct reading *reading)
{
    gpucomm_array now;
    if (gpucomm_describe(reading->client, reading->span.name, &now))
        return CLI_OK;
    struct shape shape = cli_shape(&now);
    if (shape_equal(&shape, &reading->whole_shape))
        return CLI_OK;
    return cli_fail(CLI_REFUSED, "%s was replaced with another shape while it was being read; get it again",
                    reading->span.name);
}

static enum cli_status read_once(struct reading *reading)
{
    const char *path = reading->path;
    enum output_format format = option_given(OPTION_JSON) && !path ? OUTPUT_JSON : results_format(path);
    if (output_open(&reading->output, path, format, &reading->error))
        return transfer_fail_writing(path, &reading->error);
    reading->begun = false;
    reading->round = -1;
    meter_start_transfer("get", reading->span.name,
                         reading->span.count * gpucomm_dtype_size(reading->span.dtype));
    int code = gpucomm_read_into(reading->client, &reading->span, take_chunk, reading, &reading->round);
    meter_stop();
    enum cli_status status = code ? CLI_OK : check_form(reading);
    bool whole = !code && !status && begin(reading) == 0;
    if (whole && format == OUTPUT_PLOT)
        draw_frame(reading);
    if (whole && option_given(OPTION_JSON))
        end_json(reading);
    output_close(&reading->output, whole, &reading->error);
    if (status)
        return status;
    return reading->error.code ? transfer_fail_writing(path, &reading->error) : cli_check(code);
}

/* It asks before each read, so the last one shows what the last job left. */
static enum cli_status follow(struct reading *reading)
{
    for (;;) {
        gpucomm_value *jobs;
        bool in_use = false;
        enum cli_status status = cli_check(cli_jobs(true, &jobs));
        CLI_EACH (job, jobs)
            in_use |= pace_uses_buffer(job, reading->listed_name.text);
        free(jobs);
        if (status || (status = read_once(reading)) || !in_use || fflush(stdout) ||
            !cli_sleep((int)option_number(OPTION_INTERVAL, FOLLOW_INTERVAL_MS)))
            return status;
    }
}

static enum cli_status choose_span(struct reading *reading, const char *name)
{
    const gpucomm_value *entry;
    gpucomm_array array = {0};
    enum cli_status status = cli_connect(&reading->client);
    if (status || (status = cli_call("buffer.stat", GPUCOMM_ITEMS(gpucomm_text("name", name)), &entry)))
        return status;
    gpucomm_to_array(entry, &array);
    reading->listed_name = phrase_value(gpucomm_get(entry, "name"));
    uint64_t total = gpucomm_array_count(&array), offset = option_number(OPTION_OFFSET, 0);
    uint64_t count = option_number(OPTION_COUNT, offset < total ? total - offset : 0);
    if (offset > total || count > total - offset)
        return cli_fail(CLI_REFUSED,
                        "BAD_ARGUMENT: --offset and --count reach past the %" PRIu64 " elements of %s", total,
                        name);
    bool live = option_given(OPTION_LIVE) || option_given(OPTION_FOLLOW);
    reading->span = (gpucomm_span){name, array.dtype, live ? GPUCOMM_LIVE : 0, offset, count};
    reading->whole_shape = cli_shape(&array);
    reading->shape = count == total ? reading->whole_shape : (struct shape){1, {count}};
    return CLI_OK;
}

enum cli_status verb_get(char **words)
{
    struct reading reading = {.path = option_text(OPTION_OUTPUT)};
    if (option_each(OPTION_OUTPUT, 1))
        return cli_fail(CLI_USAGE, "get writes one file");
    if (reading.path && strcmp(reading.path, "-") == 0)
        reading.path = NULL;
    enum cli_status status = results_check_suffix(reading.path);
    if (status || (status = choose_span(&reading, words[0])))
        return status;
    return option_given(OPTION_FOLLOW) ? follow(&reading) : read_once(&reading);
}
