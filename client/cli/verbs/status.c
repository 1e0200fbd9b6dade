/* status and ping. Main thread. */
#include "client/cli/verbs/status.h"

#include <inttypes.h>

#include "client/cli/terminal.h"
#include "client/cli/verbs/verbs.h"

static void print_field(FILE *stream, const char *label, struct phrase text)
{
    fprintf(stream, "%-9s", label);
    terminal_put(stream, text.text);
    fputc('\n', stream);
}

static struct phrase counted(const gpucomm_value *map, const char *key, const char *noun)
{
    return phrase_format("%" PRId64 " %s%s", cli_int(map, key), noun, cli_int(map, key) == 1 ? "" : "s");
}

static struct phrase bytes_of(const gpucomm_value *map, const char *key)
{
    return phrase_bytes((double)cli_int(map, key));
}

static struct phrase describe_worker(const gpucomm_value *status)
{
    const gpucomm_value *gauges = gpucomm_get(status, "gauges");
    struct phrase text = phrase_format("%s", cli_text(status, "worker"));
    if (cli_int(gauges, "worker_sms"))
        phrase_append(&text, "; %" PRId64 " of %" PRId64 " SMs, %s MPS", cli_int(gauges, "worker_sms"),
                      cli_int(gauges, "device_sms"), cli_int(status, "mps") ? "under" : "without");
    return text;
}

void status_print(FILE *stream, const gpucomm_value *status)
{
    const gpucomm_value *gauges = gpucomm_get(status, "gauges"), *counters = gpucomm_get(status, "counters");
    struct phrase errors = {""};
    print_field(stream, "daemon",
                phrase_format("gpucommd %s, protocol %" PRId64 ", pid %" PRId64 ", up %s",
                              cli_text(status, "version"), cli_int(status, "protocol"),
                              cli_int(status, "pid"),
                              phrase_duration((double)cli_int(status, "uptime_ms") / 1e3).text));
    print_field(stream, "backend",
                phrase_format("%s: %s", cli_text(status, "backend"),
                              phrase_value(gpucomm_get(status, "device")).text));
    print_field(
        stream, "worker",
        phrase_format("%s; %s", describe_worker(status).text, counted(counters, "faults", "fault").text));
    print_field(stream, "memory",
                phrase_format("%s of %s, %s; %s pinned", bytes_of(gauges, "device_bytes").text,
                              bytes_of(gauges, "device_total_bytes").text,
                              counted(gauges, "buffers", "buffer").text,
                              bytes_of(gauges, "pinned_bytes").text));
    print_field(stream, "jobs",
                phrase_format("%" PRId64 " unfinished, %" PRId64 " done, %" PRId64 " cancelled, %" PRId64
                              " failed",
                              cli_int(gauges, "jobs"), cli_int(counters, "jobs_done"),
                              cli_int(counters, "jobs_cancelled"), cli_int(counters, "jobs_failed")));
    print_field(stream, "clients",
                phrase_format("%s, %s, %s; %s so far", counted(gauges, "connections", "connection").text,
                              counted(gauges, "lanes", "lane").text,
                              counted(gauges, "regions", "region").text,
                              counted(counters, "requests", "request").text));
    CLI_EACH (error, gpucomm_get(status, "errors")) {
        if (gpucomm_to_int(error, 0))
            phrase_append(&errors, "%s%s %s", *errors.text ? ", " : "", phrase_value(error).text, error->key);
    }
    if (*errors.text)
        print_field(stream, "errors", errors);
}

enum cli_status verb_status(char **words)
{
    const gpucomm_value *result;
    gpucomm *client;
    (void)words;
    enum cli_status status = cli_show("status", NULL, 0, &result);
    if (result && !cli_connect(&client)) {
        print_field(stdout, "socket", phrase_format("%s", gpucomm_socket(client)));
        status_print(stdout, result);
    }
    return status;
}

enum cli_status verb_ping(char **words)
{
    const gpucomm_value *result;
    (void)words;
    enum cli_status status = cli_show("ping", NULL, 0, &result);
    if (result) {
        terminal_put(stdout, gpucomm_to_text(result, ""));
        putchar('\n');
    }
    return status;
}
