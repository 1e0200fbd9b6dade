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

#define VECTORS_HELP "is a list (1,2 or '1,2;3,4'), or any file that `put` reads; - is standard input.\n"
#define INTEGERS_HELP                                                                                        \
    "INTEGERS are a list (1,2,3), a range (100..199), @FILE, or @FILE:COLUMN by name or number.\n"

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
    {"index create", "NAME DIMS", "make an empty index", verb_index_create, 2, 2,
     OPTION(METRIC) | OPTION(FIELD) | OPTION(DTYPE) | OPTION(KEEP) | OPTION(SHARED), false,
     "Vectors are stored as f32 or f16. Up to four fields can narrow a search.\n\n"
     "  gpucomm index create docs 384 --metric cosine --field tenant --field year --keep\n"},
    {"index add", "NAME VECTORS", "add rows to an index, or overwrite them", verb_index_add, 2, 2,
     OPTION(ROW_IDS) | OPTION(FIELD) | OPTION(SHAPE) | OPTIONS_READING, false,
     "VECTORS " VECTORS_HELP INTEGERS_HELP
     "A range may lack its end, and @:COLUMN is a column of VECTORS itself. Each field takes\n"
     "--field NAME=INTEGERS, where one number serves for all rows. Without --ids, rows are numbered\n"
     "on from the count of those in the index, and none is overwritten.\n\n"
     "  gpucomm index add docs vectors.npy --ids @meta.csv:id --field year=@meta.csv:year --field "
     "tenant=7\n"},
    {"index remove", "NAME INTEGERS...", "remove the rows with these ids", verb_index_remove, 2, MANY,
     OPTIONS_READING & ~(OPTION(DTYPE) | OPTION(EMPTY)), false, INTEGERS_HELP},
    {"index search", "NAME QUERIES", "find the nearest rows", verb_index_search, 2, 2,
     OPTION(NEAREST) | OPTION(WHERE) | OPTION(AMONG) | OPTION(PRIORITY) | OPTION(SHAPE) | OPTION(OUTPUT) |
         OPTION(FORMAT) | OPTIONS_READING,
     false,
     "QUERIES " VECTORS_HELP INTEGERS_HELP
     "It prints a line of id and score for each row, after the query's number if there is a matrix of them.\n"
     "-o ids=FILE and -o scores=FILE write arrays instead, with -1 and nan where too few rows pass.\n\n"
     "  gpucomm index search docs query.npy -k 5 --where tenant=7 --where year=2020..2024\n"},
    {"index list", "", "list indexes", verb_index_list, 0, 0, 0, false, NULL},
    {"index mv", "FROM TO", "rename an index", verb_index_mv, 2, 2, OPTION(REPLACE), false,
     "With --replace, lanes go on with the renamed index.\n"},
    {"index rm", "NAME...", "delete indexes", verb_index_rm, 1, MANY, 0, false, NULL},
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
    {"help", "[VERB]", "describe a verb", verb_help, 0, 2, 0, false, NULL},
    {0},
};

/* The second word of a verb of two, if `group` is its first; or NULL. */
static const char *within(const struct verb *verb, const char *group)
{
    size_t length = strlen(group);
    return strncmp(verb->name, group, length) == 0 && verb->name[length] == ' ' ? verb->name + length + 1
                                                                                : NULL;
}

static bool is_group(const char *word)
{
    const struct verb *verb = verbs;
    while (verb->name && !within(verb, word))
        verb++;
    return verb->name;
}

/* Moves `*words` past the verb's name. */
static const struct verb *find_verb(char ***words)
{
    const char *first = **words ? *(*words)++ : "status";
    const char *second = !is_group(first) ? NULL : **words ? *(*words)++ : "";
    for (const struct verb *verb = verbs; verb->name; verb++) {
        const char *rest = second ? within(verb, first) : verb->name;
        if (rest && strcmp(rest, second ? second : first) == 0)
            return verb;
    }
    if (second)
        cli_note("there is no verb '%s%s%s'; `gpucomm help %s` lists those that start so", first,
                 *second ? " " : "", second, first);
    else
        cli_note("there is no verb '%s'; `gpucomm help` lists the verbs, and `gpucomm ops` the ops to run",
                 first);
    return NULL;
}

/* Those of a group, or with NULL all. */
static void list_verbs(const char *group)
{
    for (const struct verb *verb = verbs; verb->name; verb++) {
        if (!group || within(verb, group))
            printf("  %s %-*s  %s\n", verb->name, 28 - (int)strlen(verb->name), verb->usage, verb->summary);
    }
}

static enum cli_status verb_help(char **words)
{
    if (!words[0]) {
        puts("usage: gpucomm VERB [ARGUMENTS] [OPTIONS]\n\nRuns ops on the GPU through gpucommd.\n\nVerbs:");
        list_verbs(NULL);
        puts("\nOptions of every verb:");
        options_describe(OPTIONS_COMMON);
        puts("\nExit codes: 0 success, 1 refused or the job failed, 2 usage or a bad file,\n"
             "3 daemon unreachable, 4 timed out.");
        return CLI_OK;
    }
    if (is_group(words[0]) && !words[1]) {
        printf("usage: gpucomm %s VERB [ARGUMENTS] [OPTIONS]\n\nVerbs:\n", words[0]);
        list_verbs(words[0]);
        return CLI_OK;
    }
    const struct verb *verb = find_verb(&words);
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
    const struct verb *verb = find_verb(&words);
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
