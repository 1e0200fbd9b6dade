/* progress, wait, flag, cancel and jobs. Main thread. */
#include "client/cli/verbs/jobs.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/arguments.h"
#include "client/cli/json.h"
#include "client/cli/options.h"
#include "client/cli/pace.h"
#include "client/cli/results.h"
#include "client/cli/signature.h"
#include "client/cli/verbs/verbs.h"

#define TERMINAL_INTERVAL_MS 100
#define LOG_INTERVAL_MS 1000

static enum cli_status parse_job(const char *word, gpucomm_value *job)
{
    uint64_t id = 0;
    bool sound = options_parse_count(word, &id);
    *job = gpucomm_uint("job", id);
    return sound ? CLI_OK
                 : cli_fail(CLI_USAGE, "'%s' is not a job's number; `gpucomm jobs` lists them", word);
}

static struct phrase describe(struct pace *pace, const gpucomm_value *progress)
{
    return phrase_format("job %" PRId64 ": %s", cli_int(progress, "job"), pace_describe(pace, progress).text);
}

static void print_line(const char *label, const char *text)
{
    fputs(label, stdout);
    terminal_put(stdout, text);
    putchar('\n');
}

/* The rounds' outputs are left to `wait` and --json, but a scalar such as a residual is worth watching. */
static struct phrase scalar_outputs(const gpucomm_value *progress)
{
    struct phrase scalars = {""};
    CLI_EACH (output, gpucomm_get(progress, "outputs")) {
        if (output->type != GPUCOMM_MAP)
            phrase_append(&scalars, " %s=%s", output->key, phrase_value(output).text);
    }
    return scalars;
}

static void print_progress(const gpucomm_value *progress)
{
    print_line("", describe(&(struct pace){0}, progress).text);
    if (cli_next(gpucomm_get(progress, "args"), NULL))
        print_line("args: ", phrase_value(gpucomm_get(progress, "args")).text);
    print_line("flags: ", phrase_value(gpucomm_get(progress, "flags")).text);
    if (*scalar_outputs(progress).text)
        print_line("outputs:", scalar_outputs(progress).text);
    if (gpucomm_get(progress, "error"))
        print_line("error: ", cli_text(progress, "error"));
}

/* Sleeps until the job ends or the time is up. Any failure comes again from the next `progress`. */
static void doze(gpucomm_value job, int duration_ms)
{
    gpucomm *client;
    if (!cli_connect(&client))
        gpucomm_call(client, "wait",
                     GPUCOMM_ITEMS(job, gpucomm_int("timeout_ms", duration_ms > 0 ? duration_ms : 1)), NULL);
}

static enum cli_status follow(gpucomm_value job)
{
    bool live = terminal_is_live(stdout) && !option_given(OPTION_JSON), drawn = false;
    double interval_ms =
        (double)option_number(OPTION_INTERVAL, live ? TERMINAL_INTERVAL_MS : LOG_INTERVAL_MS);
    uint64_t timeout_ms = option_number(OPTION_TIMEOUT, 0);
    double deadline_s = timeout_ms ? cli_now_s() + (double)timeout_ms / 1e3 : INFINITY;
    const gpucomm_value *progress;
    struct pace pace = {0};
    int code;
    while (!(code = cli_try("progress", &job, 1, &progress))) {
        struct phrase line = describe(&pace, progress);
        phrase_append(&line, "%s%s", *scalar_outputs(progress).text ? ";" : "",
                      scalar_outputs(progress).text);
        if (option_given(OPTION_JSON))
            json_print(progress);
        else if (live)
            terminal_redraw(stdout, line.text);
        else
            print_line("", line.text);
        fflush(stdout);
        drawn = live;
        if (pace_has_ended(progress) || cli_now_s() >= deadline_s)
            break;
        doze(job, (int)ceil(fmin(interval_ms, (deadline_s - cli_now_s()) * 1e3)));
    }
    if (drawn)
        putchar('\n');
    if (code)
        return cli_check(code);
    if (!pace_has_ended(progress))
        return cli_fail(CLI_TIMED_OUT, "TIMEOUT: job %" PRId64 " has not ended, and goes on",
                        cli_int(progress, "job"));
    return results_verdict(progress);
}

enum cli_status verb_progress(char **words)
{
    const gpucomm_value *progress;
    gpucomm_value job;
    if (parse_job(words[0], &job))
        return CLI_USAGE;
    if (option_given(OPTION_FOLLOW))
        return follow(job);
    enum cli_status status = cli_show("progress", &job, 1, &progress);
    if (progress)
        print_progress(progress);
    return status;
}

static enum cli_status await_job(gpucomm_value job)
{
    const gpucomm_value *progress = NULL;
    enum cli_status status = cli_call(
        "wait",
        GPUCOMM_ITEMS(job, option_value("round", OPTION_ROUND), option_value("timeout_ms", OPTION_TIMEOUT)),
        &progress);
    if (status)
        return status;
    status = results_verdict(progress);
    if (status && option_given(OPTION_JSON))
        json_print(progress);
    return status ? status : results_show(progress);
}

static enum cli_status open_results(gpucomm_value job)
{
    const gpucomm_value *progress = NULL;
    gpucomm_value *signature = NULL;
    if (!option_each(OPTION_OUTPUT, 0))
        return CLI_OK;
    enum cli_status status = cli_call("progress", &job, 1, &progress);
    if (!status && !(status = signature_fetch(phrase_value(gpucomm_get(progress, "op")).text, &signature)))
        status = results_open(signature);
    free(signature);
    return status;
}

enum cli_status verb_wait(char **words)
{
    gpucomm_value job;
    enum cli_status status = parse_job(words[0], &job);
    if (!status && !(status = open_results(job)))
        status = await_job(job);
    results_close();
    return status;
}

enum cli_status verb_flag(char **words)
{
    gpucomm_value job, values[2][ARGUMENTS_MAX]; /* args, flags */
    size_t counts[2] = {0};
    if (parse_job(words[0], &job))
        return CLI_USAGE;
    for (char **word = words + 1; *word; word++) {
        const char *text = arguments_split(*word), *name = *word;
        bool is_switch =
            strcmp(name, "pause") == 0 || strcmp(name, "stop") == 0 || strcmp(name, "reset") == 0;
        bool is_flag = is_switch || strcmp(name, "data_ready") == 0;
        if (text ? !*text : !is_switch)
            return cli_fail(CLI_USAGE, "'%s' needs a value, as in %s=1", name, name);
        if (counts[is_flag] == ARGUMENTS_MAX)
            return cli_fail(CLI_USAGE, "more than %d arguments", ARGUMENTS_MAX);
        if (arguments_scalar(name, text ? text : "1", &values[is_flag][counts[is_flag]++]))
            return CLI_USAGE;
    }
    return cli_show("flag.set",
                    GPUCOMM_ITEMS(job, gpucomm_map("args", values[0], counts[0]),
                                  gpucomm_map("flags", values[1], counts[1])),
                    NULL);
}

static enum cli_status cancel_job(const char *word)
{
    gpucomm_value job;
    const gpucomm_value *progress;
    parse_job(word, &job);
    enum cli_status status = cli_show("cancel", &job, 1, &progress);
    if (progress)
        print_line("", describe(&(struct pace){0}, progress).text);
    return status;
}

enum cli_status verb_cancel(char **words)
{
    gpucomm_value job;
    for (char **word = words; *word; word++) {
        if (parse_job(*word, &job))
            return CLI_USAGE;
    }
    return cli_for_each(words, cancel_job);
}

static bool describe_job(const gpucomm_value *job, struct phrase cells[TERMINAL_MAX_COLUMNS])
{
    const gpucomm_value *fraction = gpucomm_get(job, "fraction");
    cells[0] = phrase_value(gpucomm_get(job, "job"));
    cells[1] = phrase_format("%s%s", cli_text(job, "op"), cli_int(job, "lane") ? " (lane)" : "");
    cells[2] = phrase_value(gpucomm_get(job, "owner"));
    cells[3] = phrase_value(gpucomm_get(job, "state"));
    cells[4] = pace_rounds(job);
    cells[5] =
        fraction ? phrase_format("%.0f%%", floor(100 * gpucomm_to_float(fraction, 0))) : phrase_value(NULL);
    cells[6] = phrase_duration((double)cli_int(job, "elapsed_us") / 1e6);
    cells[7] =
        phrase_value(gpucomm_get(job, strcmp(cli_text(job, "state"), "failed") == 0 ? "error" : "args"));
    return true;
}

void jobs_print(FILE *stream, const gpucomm_value *jobs)
{
    static const char *const headings[] = {"JOB",  "OP",   "OWNER",   "STATE", "ROUND",
                                           "DONE", "TIME", "DETAILS", NULL};
    terminal_columns(stream, headings, jobs, describe_job);
}

enum cli_status verb_jobs(char **words)
{
    gpucomm_value *jobs;
    (void)words;
    enum cli_status status = cli_check(cli_jobs(option_given(OPTION_UNFINISHED), &jobs));
    if (!status && option_given(OPTION_JSON))
        json_print(jobs);
    else if (!status)
        jobs_print(stdout, jobs);
    free(jobs);
    return status;
}
