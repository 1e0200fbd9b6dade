/* What every measuring program shares: the command loop, the clock and percentiles. One thread.
 *
 * A program reads one command a line: a name, the seconds to spend on each figure, then its own words. It
 * answers with a line "figure p50 p99 samples" for each figure and then "end". Times are in microseconds. A
 * failed call or a wrong result ends the program with a message.
 *
 * The command `pace` spaces the next command's calls by its seconds. With the word 1, it sleeps between them.
 */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include <stdbool.h>
#include <stddef.h>

#define COMMAND_MAX_WORDS 8

struct command {
    double seconds;
    int count;
    const char *words[COMMAND_MAX_WORDS];
};

struct command_entry {
    const char *name; /* NULL ends a table */
    void (*run)(const struct command *command);
};

struct figure {
    double p50, p99;
    size_t samples;
};

/* Serves standard input to its end. */
void command_serve(const struct command_entry *table);
const char *command_word(const struct command *command, int index);
size_t command_number(const struct command *command, int index);

__attribute__((noreturn, format(printf, 1, 2))) void measure_fail(const char *format, ...);
void *measure_allocate(size_t bytes);
double measure_now_us(void);
void measure_sleep(double seconds);
void measure_report(const char *name, struct figure figure);
/* For samples that each timed `count` pieces of work. */
void measure_report_each(const char *name, struct figure figure, size_t count);
void measure_report_value(const char *name, double value);

/* The one stopwatch:
 *     for (watch_open(seconds); watch_more();) { prepare; watch_start(); work; watch_stop(); check; }
 * The first tenth of the time, and at least one pass, is a warm-up that is not counted. */
void watch_open(double seconds);
/* Until the next watch_open, leaves out the short pause before each sample. For calls whose rate counts. */
void watch_hurry(void);
bool watch_more(void);
void watch_start(void);
void watch_stop(void);
/* Counts a sample that was timed in another way, warm or not. */
void watch_add(double time_us);
size_t watch_count(void);
struct figure watch_figure(void);
/* After watch_figure: the sample that this fraction of them does not exceed. */
double watch_quantile(double fraction);

#endif
