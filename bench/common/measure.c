/* The command loop, the clock and percentiles. One thread. */
#include "bench/common/measure.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define WATCH_MIN_SAMPLES 3
#define WATCH_MAX_SAMPLES 1000000
#define WATCH_DITHER_US 3.0

static struct {
    double warm_us, end_us, started_us;
    bool warm, pauses;
    size_t count;
    double samples_us[WATCH_MAX_SAMPLES];
} watch;

static struct {
    double period_us, due_us;
    bool sleeps;
} pace;

void measure_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    /* Exit handlers could wait for a card that has stopped answering. */
    _exit(1);
}

void *measure_allocate(size_t bytes)
{
    void *memory = aligned_alloc(64, (bytes + 63) / 64 * 64);
    if (!memory)
        measure_fail("no memory for %zu bytes", bytes);
    return memory;
}

double measure_now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

void measure_sleep(double seconds)
{
    usleep((useconds_t)(seconds * 1e6));
}

void measure_report(const char *name, struct figure figure)
{
    printf("%s %.9g %.9g %zu\n", name, figure.p50, figure.p99, figure.samples);
}

void measure_report_each(const char *name, struct figure figure, size_t count)
{
    measure_report(name,
                   (struct figure){figure.p50 / (double)count, figure.p99 / (double)count, figure.samples});
}

void measure_report_value(const char *name, double value)
{
    measure_report(name, (struct figure){value, value, 1});
}

void watch_hurry(void)
{
    watch.pauses = false;
}

void watch_open(double seconds)
{
    double now_us = measure_now_us();
    watch.warm_us = now_us + seconds * 1e5;
    watch.end_us = now_us + seconds * 1e6;
    watch.warm = false;
    watch.pauses = true;
    watch.count = 0;
}

bool watch_more(void)
{
    return watch.count < WATCH_MIN_SAMPLES ||
           (watch.count < WATCH_MAX_SAMPLES && measure_now_us() < watch.end_us);
}

/* A call that is late is not made up for. */
static void await_turn(void)
{
    double left_us = pace.due_us - measure_now_us();
    if (pace.sleeps && left_us > 0)
        measure_sleep(left_us / 1e6);
    while (measure_now_us() < pace.due_us)
        continue;
    pace.due_us = (left_us > 0 ? pace.due_us : measure_now_us()) + pace.period_us;
}

void watch_start(void)
{
    if (pace.period_us > 0)
        await_turn();
    /* Calls made in step with the card's polling would all meet it at one phase, lucky or not. */
    static double pause_us;
    pause_us += 0.618034 * WATCH_DITHER_US;
    pause_us -= pause_us >= WATCH_DITHER_US ? WATCH_DITHER_US : 0;
    for (double until_us = watch.pauses ? measure_now_us() + pause_us : 0;
         until_us && measure_now_us() < until_us;)
        continue;
    watch.started_us = measure_now_us();
}

void watch_add(double time_us)
{
    if (watch.count < WATCH_MAX_SAMPLES)
        watch.samples_us[watch.count++] = time_us;
}

void watch_stop(void)
{
    double now_us = measure_now_us();
    if (watch.warm)
        watch_add(now_us - watch.started_us);
    watch.warm = now_us >= watch.warm_us;
}

static int compare_samples(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

size_t watch_count(void)
{
    return watch.count;
}

struct figure watch_figure(void)
{
    qsort(watch.samples_us, watch.count, sizeof(double), compare_samples);
    return (struct figure){watch.samples_us[watch.count / 2], watch.samples_us[watch.count * 99 / 100],
                           watch.count};
}

double watch_quantile(double fraction)
{
    size_t place = (size_t)((double)watch.count * fraction);
    return watch.samples_us[place < watch.count ? place : watch.count - 1];
}

const char *command_word(const struct command *command, int index)
{
    if (index >= command->count)
        measure_fail("the command needs at least %d words after its seconds", index + 1);
    return command->words[index];
}

size_t command_number(const struct command *command, int index)
{
    return strtoull(command_word(command, index), NULL, 10);
}

static const struct command_entry *command_find(const struct command_entry *entry, const char *name)
{
    while (entry->name && strcmp(entry->name, name) != 0)
        entry++;
    if (!entry->name)
        measure_fail("no command is named %s", name);
    return entry;
}

void command_serve(const struct command_entry *table)
{
    char line[2 * PATH_MAX];
    while (fgets(line, sizeof line, stdin)) {
        /* Tabs part the words, so that a path may hold spaces. */
        const char *name = strtok(line, "\t\n"), *seconds = strtok(NULL, "\t\n"), *word;
        if (!name || !seconds)
            measure_fail("a command is a name, seconds and words, with tabs between them");
        struct command command = {.seconds = strtod(seconds, NULL)};
        while (command.count < COMMAND_MAX_WORDS && (word = strtok(NULL, "\t\n")))
            command.words[command.count++] = word;

        if (strcmp(name, "pace") == 0) {
            pace.period_us = command.seconds * 1e6;
            pace.sleeps = command_number(&command, 0);
        } else {
            command_find(table, name)->run(&command);
            pace.period_us = 0;
        }
        puts("end");
        fflush(stdout);
    }
}
