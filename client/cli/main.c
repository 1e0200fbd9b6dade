/* gpucomm: one table drives dispatch and help. Main thread. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/options.h"
#include "client/cli/verbs/verbs.h"

#define MANY INT_MAX
#define JOB_OPTIONS (OPTION(ROUNDS) | OPTION(PRIORITY) | OPTIONS_READING)
#define BUFFER_OPTIONS (OPTION(SHAPE) | OPTION(KEEP) | OPTION(SHARED))
#define FOLLOW_OPTIONS (OPTION(FOLLOW) | OPTION(INTERVAL))
/* Where the daemon keeps the time itself, its own answer is awaited this much longer. */
#define GRACE_MS 2000

#define ARGUMENTS_HELP                                                                                       \
    "A VALUE is a number, a word, a buffer's name, a list (1,2,3 or '1,2;3,4'), or @FILE.\n"                 \
    "`gpucomm ops` shows each op's arguments. --timeout limits the job itself.\n"

static verb_function verb_help;

static const struct verb {
    const char *name, *usage, *summary;
    verb_function *run;
    int fewest_words, most_words;
    uint64_t options;
    bool daemon_keeps_time;
    const char *details;
} verbs[] = {
    {"run", "OP [NAME=VALUE]...", "run an op and print its outputs", verb_run, 1, MANY,
     JOB_OPTIONS | OPTIONS_WRITING | OPTION(LIVE), true,
     ARGUMENTS_HELP "Among several outputs, -o NAME=FILE writes one. Ctrl-C cancels the job.\n\n"
                    "  gpucomm run scale x=1,2,3 a=2\n"
                    "  gpucomm run knn data=index query=@q.npy k=5 -o ids=ids.npy\n"},
    {"submit", "OP [NAME=VALUE]...", "start a job and print its number", verb_submit, 1, MANY,
     JOB_OPTIONS | OPTION(ENDLESS) | OPTION(GATED), true,
     ARGUMENTS_HELP "\n  job=$(gpucomm submit heat t=rod alpha=0.4 --endless)\n"},
    {"progress", "JOB", "show how far a job has come", verb_progress, 1, 1, FOLLOW_OPTIONS, true,
     "Ctrl-C and --timeout leave the job running.\n"},
    {"flag", "JOB NAME=VALUE...", "steer, feed, pause or stop a job", verb_flag, 2, MANY, 0, false,
     "A NAME is data_ready, pause, stop, reset, or a scalar that `gpucomm ops` says can change.\n\n"
     "  gpucomm flag $job alpha=0.1\n  gpucomm flag $job stop=1\n"},
    {"wait", "JOB", "wait for a job and print its outputs", verb_wait, 1, 1, OPTION(ROUND) | OPTIONS_WRITING,
     true, "Ctrl-C and --timeout leave the job running.\n"},
    {"cancel", "JOB...", "end jobs at once", verb_cancel, 1, MANY, 0, false,
     "Their buffers are left partly updated. `gpucomm flag JOB stop=1` finishes the round first.\n"},
    {"jobs", "", "list jobs", verb_jobs, 0, 0, OPTION(UNFINISHED), false, NULL},
    {"put", "NAME FILE", "write a file to a buffer, making it if need be", verb_put, 2, 2,
     BUFFER_OPTIONS | OPTIONS_READING | OPTION(LIVE) | OPTION(OFFSET) | OPTION(REPLACE), false,
     "FILE is .npy, .fvecs, .ivecs, .fbin, CSV, a JSON array, word vectors or other text; - is\n"
     "standard input. A binary file keeps its dtype and text is read as f32, unless --dtype converts.\n\n  "
     "seq 100 | gpucomm put rod -\n"},
    {"get", "NAME", "print a buffer, plot it, or write it to a file", verb_get, 1, 1,
     OPTIONS_WRITING | FOLLOW_OPTIONS | OPTION(LIVE) | OPTION(OFFSET) | OPTION(COUNT), false,
     "The suffixes are .npy, .csv, .tsv, and .raw or .bin; any other gives text.\n\n"
     "  gpucomm get rod --live -o now.npy\n  gpucomm get rod --plot --follow\n"},
    {"create", "NAME [DTYPE] SHAPE", "make a buffer of zeros", verb_create, 1, 3,
     BUFFER_OPTIONS | OPTION(DTYPE), false,
     "The dtype is f32 unless given.\n\n  gpucomm create index f16 100000,384\n"},
    {"save", "NAME", "write a kept buffer to the daemon's disk", verb_save, 1, 1, OPTION(LIVE), false, NULL},
    {"mv", "FROM TO [FROM TO]...", "rename buffers, all in one step", verb_mv, 2, MANY, OPTION(REPLACE),
     false,
     "With --replace, jobs and lanes go on with the new data from their next round.\n\n  gpucomm mv w.new w "
     "b.new b --replace\n"},
    {"rm", "NAME...", "delete buffers", verb_rm, 1, MANY, 0, false, NULL},
    {"buffers", "", "list buffers", verb_buffers, 0, 0, 0, false, NULL},
    {"ops", "[OP]", "list ops with their arguments", verb_ops, 0, 1, 0, false, NULL},
    {"load", "FILE", "make an op from its source, a program or a model", verb_load, 1, 1,
     OPTION(NAME) | OPTION(PUBLIC) | OPTION(CHECK) | OPTIONS_PROGRAM | OPTIONS_MODEL, false,
     "FILE is a program as .json, an .onnx model, or else an op's source. Only administrators may\n"
     "load a source, and loading its name again replaces the op. For a model, --shape is INPUT=SHAPE,\n"
     "--dtype is that of its weights, and --output names an output to keep.\n\n"
     "  gpucomm load filter.json --keep\n  gpucomm load policy.onnx --state h=h_next --replace\n"},
    {"unload", "OP", "remove a loaded op or a program", verb_unload, 1, 1, OPTION(BUFFERS), false, NULL},
    {"status", "", "show the daemon's state (the default)", verb_status, 0, 0, 0, false, NULL},
    {"top", "", "watch rates, latencies and jobs", verb_top, 0, 0, OPTION(INTERVAL) | OPTION(ONCE), false,
     "q quits. With no terminal it prints one update, unless --interval is given.\n"},
    {"metrics", "", "print metrics in the Prometheus text format", verb_metrics, 0, 0, 0, false, NULL},
    {"ping", "", "check that the daemon answers", verb_ping, 0, 0, 0, false, NULL},
    {"help", "[VERB]", "describe a verb", verb_help, 0, 1, 0, false, NULL},
    {0},
};

static const struct verb *find_verb(const char *name)
{
    for (const struct verb *verb = verbs; verb->name; verb++) {
        if (strcmp(verb->name, name) == 0)
            return verb;
    }
    cli_note("there is no verb '%s'; `gpucomm help` lists the verbs, and `gpucomm ops` the ops to run", name);
    return NULL;
}

static enum cli_status verb_help(char **words)
{
    if (!words[0]) {
        puts("usage: gpucomm VERB [ARGUMENTS] [OPTIONS]\n\nRuns ops on the GPU through gpucommd.\n\nVerbs:");
        for (const struct verb *verb = verbs; verb->name; verb++)
            printf("  %s %-*s  %s\n", verb->name, 24 - (int)strlen(verb->name), verb->usage, verb->summary);
        puts("\nOptions of every verb:");
        options_describe(OPTIONS_COMMON);
        puts("\nExit codes: 0 success, 1 refused or the job failed, 2 usage or a bad file,\n"
             "3 daemon unreachable, 4 timed out.");
        return CLI_OK;
    }
    const struct verb *verb = find_verb(words[0]);
    if (!verb)
        return CLI_USAGE;
    printf("usage: gpucomm %s %s%s[OPTIONS]\n\n%c%s.\n%s\nOptions:\n", verb->name, verb->usage,
           *verb->usage ? " " : "", verb->summary[0] - 'a' + 'A', verb->summary + 1,
           verb->details ? verb->details : "");
    options_describe((verb->options | OPTIONS_COMMON) & ~OPTION(VERSION));
    return CLI_OK;
}

static enum cli_status dispatch(char **words)
{
    int count = 0;
    if (option_given(OPTION_VERSION)) {
        puts("gpucomm " WIRE_RELEASE);
        return CLI_OK;
    }
    if (option_given(OPTION_HELP))
        return verb_help(words);
    const struct verb *verb = find_verb(*words ? *words++ : "status");
    if (!verb || options_check(verb->name, verb->options | OPTIONS_COMMON))
        return CLI_USAGE;
    while (words[count])
        count++;
    if (count < verb->fewest_words || count > verb->most_words)
        return cli_fail(CLI_USAGE, "usage: gpucomm %s%s%s; see `gpucomm help %s`", verb->name,
                        *verb->usage ? " " : "", verb->usage, verb->name);
    int timeout_ms = (int)option_number(OPTION_TIMEOUT, 0);
    cli_init(option_text(OPTION_SOCKET), timeout_ms + (timeout_ms && verb->daemon_keeps_time ? GRACE_MS : 0));
    return verb->run(words);
}

static void on_signal(int number)
{
    cli_signal = number;
}

/* The first signal unwinds the verb, so that it leaves no half-made file or buffer. A second ends it at once.
 */
static void catch_signals(void)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND}, hangup;
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) /* as under nohup */
        sigaction(SIGHUP, &action, NULL);
}

int main(int argc, char **argv)
{
    static char error_buffer[BUFSIZ];
    setvbuf(stderr, error_buffer, _IOLBF, sizeof error_buffer);
    catch_signals();
    enum cli_status status = options_parse(argc, argv);
    if (!status)
        status = dispatch(argv);
    cli_fini();
    if ((fflush(stdout) || ferror(stdout)) && !status)
        status = cli_fail(CLI_USAGE, "standard output: cannot write: %s", strerror(errno));
    /* A shell stops its script only if the command died of the signal. */
    if (cli_signal)
        raise(cli_signal);
    return (int)status;
}
