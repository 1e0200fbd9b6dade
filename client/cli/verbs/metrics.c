/* metrics: `status` in the Prometheus text format. Main thread. */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "client/cli/terminal.h"
#include "client/cli/verbs/verbs.h"
#include "proto/escape.h"

#define HISTOGRAM "gpucomm_request_duration_seconds"

static void print_label(const char *separator, const char *name, const char *value)
{
    printf("%s%s=\"", separator, name);
    for (size_t left = strlen(value), used; left; value += used, left -= used) {
        used = escape_printable(value, left);
        if (*value == '"' || *value == '\\')
            putchar('\\');
        if (used) {
            fwrite(value, used, 1, stdout);
        } else {
            fputs(*value == '\n' ? "\\n" : "?", stdout);
            used = 1;
        }
    }
    putchar('"');
}

static void print_family(const char *name, const char *type, const char *help)
{
    printf("# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

/* The daemon may add names, so each is made fit for a metric's. */
static void print_group(const gpucomm_value *group, const char *prefix, const char *suffix, const char *type,
                        const char *help)
{
    CLI_EACH (item, group) {
        struct phrase key = phrase_format("%.100s", item->key);
        for (char *c = key.text; *c; c++)
            *c = isalnum((unsigned char)*c) ? *c : '_';
        struct phrase name = phrase_format("gpucomm_%s%s%s", prefix, key.text, suffix);
        print_family(name.text, type, phrase_format("%s: %s.", help, key.text).text);
        printf("%s %" PRId64 "\n", name.text, gpucomm_to_int(item, 0));
    }
}

static void print_histogram(const gpucomm_value *method)
{
    const gpucomm_value *bounds = gpucomm_get(method, "bounds_us"), *bound = NULL;
    int64_t total = 0;
    CLI_EACH (count, gpucomm_get(method, "counts")) {
        total += gpucomm_to_int(count, 0);
        print_label(HISTOGRAM "_bucket{", "method", method->key);
        if ((bound = cli_next(bounds, bound)))
            printf(",le=\"%.15g\"} %" PRId64 "\n", gpucomm_to_float(bound, 0) / 1e6, total);
        else
            printf(",le=\"+Inf\"} %" PRId64 "\n", total);
    }
    print_label(HISTOGRAM "_sum{", "method", method->key);
    printf("} %.15g\n", gpucomm_to_float(gpucomm_get(method, "sum_us"), 0) / 1e6);
    print_label(HISTOGRAM "_count{", "method", method->key);
    printf("} %" PRId64 "\n", total);
}

static void print_by_op(const gpucomm_value *status, const char *name, const char *key, double unit,
                        const char *help)
{
    print_family(name, "counter", help);
    CLI_EACH (op, gpucomm_get(status, "ops")) {
        print_label(phrase_format("%s{", name).text, "op", op->key);
        printf("} %.15g\n", (double)cli_int(op, key) / unit);
    }
}

static void print_metrics(const gpucomm_value *status)
{
    print_family("gpucomm_info", "gauge", "The daemon's version, back end and device.");
    print_label("gpucomm_info{", "version", cli_text(status, "version"));
    print_label(",", "backend", cli_text(status, "backend"));
    print_label(",", "device", phrase_value(gpucomm_get(status, "device")).text);
    puts("} 1");
    print_family("gpucomm_uptime_seconds", "gauge",
                 "Time since the daemon started or recovered from a fault.");
    printf("gpucomm_uptime_seconds %.3f\n", (double)cli_int(status, "uptime_ms") / 1e3);
    print_family("gpucomm_worker_resident", "gauge",
                 "1 while the worker is on the card, 0 while it is parked.");
    printf("gpucomm_worker_resident %d\n", strcmp(cli_text(status, "worker"), "resident") == 0);
    print_family("gpucomm_mps", "gauge", "1 if the daemon shares the card by MPS.");
    printf("gpucomm_mps %" PRId64 "\n", cli_int(status, "mps"));

    print_group(gpucomm_get(status, "gauges"), "", "", "gauge", "At present");
    print_group(gpucomm_get(status, "counters"), "", "_total", "counter", "So far");
    print_group(gpucomm_get(status, "limits"), "limit_", "", "gauge", "Limit");

    print_family("gpucomm_errors_total", "counter", "Requests answered with an error, by code.");
    CLI_EACH (error, gpucomm_get(status, "errors")) {
        print_label("gpucomm_errors_total{", "code", error->key);
        printf("} %" PRId64 "\n", gpucomm_to_int(error, 0));
    }
    print_by_op(status, "gpucomm_op_calls_total", "calls", 1, "Jobs ended and lane calls answered, by op.");
    print_by_op(status, "gpucomm_op_errors_total", "errors", 1, "Those of them that failed.");
    print_by_op(status, "gpucomm_op_card_seconds_total", "card_us", 1e6, "Their time on the card.");
    print_family(HISTOGRAM, "histogram", "Time from a request's arrival to its reply, by method.");
    CLI_EACH (method, gpucomm_get(status, "latency"))
        print_histogram(method);
}

enum cli_status verb_metrics(char **words)
{
    const gpucomm_value *result;
    (void)words;
    enum cli_status status = cli_show("status", NULL, 0, &result);
    if (result)
        print_metrics(result);
    return status;
}
