/* top: the daemon's state, rates, latencies and jobs, drawn again and again. Main thread. */
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#include "client/cli/json.h"
#include "client/cli/options.h"
#include "client/cli/terminal.h"
#include "client/cli/verbs/jobs.h"
#include "client/cli/verbs/status.h"
#include "client/cli/verbs/verbs.h"

#define INTERVAL_MS 1000

/* Two results of `status`. Figures cover the time between them; with no `before`, the daemon's whole life. */
static gpucomm_value *before, *now;

static double growth(const gpucomm_value *later, const gpucomm_value *earlier, const char *key)
{
    return (double)(cli_int(later, key) - cli_int(earlier, key));
}

static double per_second(double amount)
{
    double span_ms = growth(now, before, "uptime_ms");
    return span_ms > 0 ? amount * 1e3 / span_ms : 0;
}

static double counter_rate(const char *name)
{
    return per_second(growth(gpucomm_get(now, "counters"), gpucomm_get(before, "counters"), name));
}

/* The bound of the bucket in which this many of the calls have been answered. */
static struct phrase quantile(const gpucomm_value *later, const gpucomm_value *earlier, double calls)
{
    const gpucomm_value *counts = gpucomm_get(later, "counts"), *old_counts = gpucomm_get(earlier, "counts");
    const gpucomm_value *count = NULL, *old_count = NULL;
    double bound_s = 0;
    CLI_EACH (bound, gpucomm_get(later, "bounds_us")) {
        count = cli_next(counts, count);
        old_count = cli_next(old_counts, old_count);
        calls -= gpucomm_to_float(count, 0) - gpucomm_to_float(old_count, 0);
        bound_s = gpucomm_to_float(bound, 0) / 1e6;
        if (calls <= 0)
            break;
    }
    return phrase_format("%s%s", calls <= 0 ? "<=" : ">", phrase_duration(bound_s).text);
}

static bool describe_method(const gpucomm_value *later, struct phrase cells[TERMINAL_MAX_COLUMNS])
{
    const gpucomm_value *earlier = gpucomm_get(gpucomm_get(before, "latency"), later->key);
    double calls = growth(later, earlier, "count");
    if (calls <= 0)
        return false;
    cells[0] = phrase_format("%s", later->key);
    cells[1] = phrase_count(per_second(calls));
    cells[2] = phrase_duration(growth(later, earlier, "sum_us") / calls / 1e6);
    cells[3] = quantile(later, earlier, 0.5 * calls);
    cells[4] = quantile(later, earlier, 0.99 * calls);
    return true;
}

static bool describe_op(const gpucomm_value *later, struct phrase cells[TERMINAL_MAX_COLUMNS])
{
    const gpucomm_value *earlier = gpucomm_get(gpucomm_get(before, "ops"), later->key);
    if (growth(later, earlier, "calls") < 0 || growth(later, earlier, "card_us") < 0)
        earlier = NULL; /* it has been replaced */
    double calls = growth(later, earlier, "calls"), card_s = growth(later, earlier, "card_us") / 1e6;
    cells[0] = phrase_format("%s", later->key);
    cells[1] = phrase_count(per_second(calls));
    cells[2] = phrase_count((double)cli_int(later, "errors"));
    cells[3] = calls <= 0               ? phrase_format("-")
               : card_s / calls < 10e-6 ? phrase_format("%.1fus", 1e6 * card_s / calls)
                                        : phrase_duration(card_s / calls);
    cells[4] = phrase_format("%.1f%%", 100 * per_second(card_s));
    return calls > 0 || card_s > 0;
}

static void print_update(FILE *stream, const gpucomm_value *jobs)
{
    static const char *const headings[] = {"METHOD", "CALLS/S", "MEAN", "P50", "P99", NULL};
    static const char *const op_headings[] = {"OP", "CALLS/S", "ERRORS", "MEAN", "ON CARD", NULL};
    status_print(stream, now);
    fprintf(stream, "rates    %s requests/s, %s jobs/s, %s/s written, %s/s read\n\n",
            phrase_count(counter_rate("requests")).text, phrase_count(counter_rate("jobs_accepted")).text,
            phrase_bytes(counter_rate("bytes_written")).text, phrase_bytes(counter_rate("bytes_read")).text);
    terminal_columns(stream, headings, gpucomm_get(now, "latency"), describe_method);
    fputc('\n', stream);
    terminal_columns(stream, op_headings, gpucomm_get(now, "ops"), describe_op);
    fputc('\n', stream);
    jobs_print(stream, jobs);
}

static void draw_screen(const gpucomm_value *jobs)
{
    char *text = NULL, *rest, *line;
    size_t length;
    FILE *page = open_memstream(&text, &length);
    if (!page)
        return;
    print_update(page, jobs);
    fclose(page);
    fputs("\033[H", stdout);
    rest = text;
    for (int rows = terminal_size(stdout).rows; rows > 1 && (line = strsep(&rest, "\n")); rows--) {
        terminal_redraw(stdout, line);
        putchar('\n');
    }
    fputs("\033[J", stdout);
    fflush(stdout);
    free(text);
}

static int update(bool live)
{
    const gpucomm_value *result = NULL;
    free(before);
    before = now;
    now = NULL;
    int code = cli_try("status", NULL, 0, &result);
    if (code)
        return code;
    now = gpucomm_copy(result);
    if (cli_int(now, "epoch") != cli_int(before, "epoch")) {
        free(before);
        before = NULL;
    }
    gpucomm_value *jobs = NULL;
    if (!now || (code = cli_jobs(true, &jobs)))
        return code;
    if (option_given(OPTION_JSON)) {
        gpucomm_value both[] = {*now, *jobs};
        both[0].key = "status";
        both[1].key = "jobs";
        json_print(&(gpucomm_value){.type = GPUCOMM_MAP, .count = 2, .as.items = both});
    } else if (live) {
        draw_screen(jobs);
    } else {
        print_update(stdout, jobs);
    }
    fflush(stdout);
    free(jobs);
    return GPUCOMM_OK;
}

/* False on q or a signal. */
static bool await_next(bool keys)
{
    struct pollfd input = {keys ? STDIN_FILENO : -1, POLLIN, 0};
    char key;
    if (!cli_signal && poll(&input, 1, (int)option_number(OPTION_INTERVAL, INTERVAL_MS)) > 0)
        return read(STDIN_FILENO, &key, 1) == 1 && key != 'q';
    return !cli_signal;
}

enum cli_status verb_top(char **words)
{
    bool live = terminal_is_live(stdout) && !option_given(OPTION_ONCE) && !option_given(OPTION_JSON);
    bool repeat = live || (option_given(OPTION_INTERVAL) && !option_given(OPTION_ONCE));
    struct termios original;
    bool keys = live && tcgetattr(STDIN_FILENO, &original) == 0;
    (void)words;
    if (keys) {
        struct termios unbuffered = original;
        unbuffered.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
        tcsetattr(STDIN_FILENO, TCSANOW, &unbuffered);
    }
    if (live)
        fputs("\033[?1049h", stdout); /* the alternate screen */
    int code = update(live);
    /* It outlasts a restart after a fault, which is when it is most wanted. */
    for (bool was_up = !code;
         repeat && (!code || (was_up && code != GPUCOMM_UNREACHABLE)) && await_next(keys);)
        code = update(live);
    if (live)
        fputs("\033[?1049l", stdout);
    if (keys)
        tcsetattr(STDIN_FILENO, TCSANOW, &original);
    free(before);
    free(now);
    return cli_check(code);
}
