/* Parses, checks and describes options. Main thread. */
#include "client/cli/options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/file/numeral.h"

#define FIRST_CODE 256 /* getopt's code for the first option: above every letter */
#define SHAPE_EXPECTED "up to 8 dimensions, such as 100 or 3,4"

enum kind { FLAG, TEXT, COUNT, POSITIVE, DURATION, DTYPE, SHAPE, CHOICE, SEPARATOR, NUMBER, RANGE };

static const struct spec {
    const char *name;
    char letter;
    enum kind kind;
    const char *value, *help; /* a CHOICE's value lists its words */
} specs[OPTION_IDS] = {
    [OPTION_ROUNDS] = {"rounds", 0, POSITIVE, "N", "repeat the op N times"},
    [OPTION_ENDLESS] = {"endless", 0, FLAG, NULL, "repeat it until the job is stopped"},
    [OPTION_GATED] = {"gated", 0, FLAG, NULL, "start round R only once data_ready is R or more"},
    [OPTION_PRIORITY] = {"priority", 0, CHOICE, "high|normal|low", "among the jobs that share the card"},
    [OPTION_ROUND] = {"round", 0, POSITIVE, "N", "wait only until round N has finished"},
    [OPTION_FOLLOW] = {"follow", 'f', FLAG, NULL, "keep showing it until the job ends"},
    [OPTION_UNFINISHED] = {"unfinished", 0, FLAG, NULL, "leave out the jobs that have ended"},
    [OPTION_METRIC] = {"metric", 0, CHOICE, "l2|dot|cosine", "what makes a row near; l2 by default"},
    [OPTION_ROW_IDS] = {"ids", 0, TEXT, "INTEGERS", "the rows' ids; a row that has one is overwritten"},
    [OPTION_FIELD] = {"field", 0, TEXT, "FIELD", "an integer field; give it once for each"},
    [OPTION_NEAREST] = {"nearest", 'k', POSITIVE, "N", "how many rows to find; 10 by default"},
    [OPTION_WHERE] = {"where", 0, TEXT, "FIELD=RANGE",
                      "only rows with such a field: 7, 2020..2024, 2020.. or ..2024"},
    [OPTION_AMONG] = {"among", 0, TEXT, "INTEGERS", "only rows with these ids"},
    [OPTION_DTYPE] = {"dtype", 0, DTYPE, "DTYPE", DTYPE_NAMES},
    [OPTION_SHAPE] = {"shape", 0, SHAPE, "SHAPE", "the dimensions, such as 100 or 3,4"},
    [OPTION_KEEP] = {"keep", 0, FLAG, NULL, "save it, so that it outlasts a restart"},
    [OPTION_SHARED] = {"shared", 0, FLAG, NULL, "let other users use it as OWNER/NAME"},
    [OPTION_REPLACE] = {"replace", 0, FLAG, NULL, "take the place of what has that name, even in use"},
    [OPTION_LIVE] = {"live", 0, FLAG, NULL, "between two rounds of its jobs, not after them"},
    [OPTION_OFFSET] = {"offset", 0, COUNT, "N", "start at element N of the buffer"},
    [OPTION_COUNT] = {"count", 0, COUNT, "N", "take N elements"},
    [OPTION_OUTPUT] = {"output", 'o', TEXT, "FILE", "write to FILE, in the format of its suffix"},
    [OPTION_FORMAT] = {"format", 0, CHOICE, "text|csv|tsv|npy|raw", "whatever the suffix"},
    [OPTION_PLOT] = {"plot", 0, FLAG, NULL, "draw it in the terminal"},
    [OPTION_RAW] = {"raw", 0, FLAG, NULL, "the file is bare little-endian elements"},
    [OPTION_HEADER] = {"header", 0, FLAG, NULL, "a table's first row is a header"},
    [OPTION_NO_HEADER] = {"no-header", 0, FLAG, NULL, "its first row is numbers"},
    [OPTION_INDEX] = {"index", 0, FLAG, NULL, "its first column is an index: leave it out"},
    [OPTION_NO_INDEX] = {"no-index", 0, FLAG, NULL, "its first column is numbers"},
    [OPTION_COMMENTS] = {"comments", 0, FLAG, NULL, "a # starts a comment, even on a line like a row"},
    [OPTION_NO_COMMENTS] = {"no-comments", 0, FLAG, NULL, "a # is part of its cell"},
    [OPTION_QUOTES] = {"quotes", 0, FLAG, NULL, "a quoted cell may span lines that look like rows"},
    [OPTION_NO_QUOTES] = {"no-quotes", 0, FLAG, NULL, "a quote is part of its cell"},
    [OPTION_SEPARATOR] = {"separator", 0, SEPARATOR, "CHAR", "what parts its cells: a mark, tab or space"},
    [OPTION_DECIMAL_COMMA] = {"decimal-comma", 0, FLAG, NULL, "1,5 is one and a half"},
    [OPTION_EMPTY] = {"empty", 0, NUMBER, "NUMBER", "the value of empty and NA cells, such as nan"},
    [OPTION_SKIP] = {"skip", 0, COUNT, "N", "pass over its first N lines"},
    [OPTION_COLUMNS] = {"columns", 0, RANGE, "FIRST-LAST", "take only these columns, counted from 1"},
    [OPTION_NAME] = {"name", 0, TEXT, "NAME", "the op's name; by default, the file's"},
    [OPTION_PUBLIC] = {"public", 0, FLAG, NULL, "vouch that it is safe, so that all users may call it"},
    [OPTION_CHECK] = {"check", 0, TEXT, "CARD", "only compile it, for a card such as sm_90"},
    [OPTION_CONSTANT] = {"constant", 0, TEXT, "INPUT=VALUE", "fix the value of a model's input"},
    [OPTION_STATE] = {"state", 0, TEXT, "INPUT=OUTPUT",
                      "carry a model's output to an input, from call to call"},
    [OPTION_BUFFERS] = {"buffers", 0, FLAG, NULL, "also delete the buffers that a program names"},
    [OPTION_INTERVAL] = {"interval", 0, DURATION, "TIME", "between two updates"},
    [OPTION_ONCE] = {"once", 0, FLAG, NULL, "print one update and exit"},
    [OPTION_JSON] = {"json", 0, FLAG, NULL, "print the result as JSON"},
    [OPTION_TIMEOUT] = {"timeout", 0, DURATION, "TIME", "give up after this long: 500ms, 10s, 2m, 1h"},
    [OPTION_SOCKET] = {"socket", 0, TEXT, "PATH", "the daemon's socket; by default, $GPUCOMM_SOCKET"},
    [OPTION_HELP] = {"help", 'h', FLAG, NULL, "describe the verb"},
    [OPTION_VERSION] = {"version", 0, FLAG, NULL, "print the version"},
};

static const enum option_id contradictions[][2] = {
    {OPTION_ROUNDS, OPTION_ENDLESS},   {OPTION_HEADER, OPTION_NO_HEADER},
    {OPTION_INDEX, OPTION_NO_INDEX},   {OPTION_PLOT, OPTION_JSON},
    {OPTION_PLOT, OPTION_OUTPUT},      {OPTION_PLOT, OPTION_FORMAT},
    {OPTION_OFFSET, OPTION_SHAPE},     {OPTION_FOLLOW, OPTION_OUTPUT},
    {OPTION_COLUMNS, OPTION_INDEX},    {OPTION_COMMENTS, OPTION_NO_COMMENTS},
    {OPTION_QUOTES, OPTION_NO_QUOTES}, {OPTION_ONCE, OPTION_INTERVAL},
    {OPTION_REPLACE, OPTION_OFFSET},   {OPTION_REPLACE, OPTION_LIVE},
};

static const struct {
    uint64_t options;
    enum input_use use;
    const char *needs;
} reading_uses[] = {
    {OPTION(DTYPE), INPUT_USES_DTYPE, "a list or a file for an argument that takes that dtype"},
    {OPTION(RAW) | OPTION(NO_HEADER) | OPTION(NO_INDEX), INPUT_USES_FILE, "a file"},
    {OPTION(COLUMNS) | OPTION(INDEX), INPUT_USES_COLUMNS,
     "a file of two dimensions, which --shape gives to a raw one"},
    {OPTION(EMPTY) | OPTION(SKIP), INPUT_USES_TEXT, "a text file"},
    {OPTION(HEADER) | OPTION(SEPARATOR) | OPTION(DECIMAL_COMMA) | OPTION(COMMENTS) | OPTION(NO_COMMENTS) |
         OPTION(QUOTES) | OPTION(NO_QUOTES),
     INPUT_USES_TABLE, "a table in a text file"},
};

static const char *texts[OPTION_IDS];
static struct given {
    enum option_id id;
    const char *text;
} given[OPTIONS_MAX_GIVEN + 1];
static char *spelt_out[OPTIONS_MAX_GIVEN + 1];
static uint64_t verb_options;
static uint64_t numbers[OPTION_IDS];
static struct shape given_shape;
static uint64_t last_column;

static bool take_count(const char **text, uint64_t *count)
{
    char *end;
    if (!isdigit((unsigned char)**text))
        return false;
    errno = 0;
    *count = strtoull(*text, &end, 10);
    *text = end;
    return !errno && *count <= INT64_MAX;
}

bool options_parse_count(const char *text, uint64_t *count)
{
    return take_count(&text, count) && !*text;
}

bool options_parse_shape(const char *text, struct shape *shape)
{
    uint64_t count;
    const char *closing = *text == '[' ? "]" : *text == '(' ? ")" : "";
    text += strlen(closing);
    for (shape->rank = 0; *text && strcmp(text, closing) != 0; text += strspn(text, " ")) {
        if (shape->rank == WIRE_MAX_RANK || !take_count(&text, &shape->dims[shape->rank++]))
            return false;
        text += *text == ',' || *text == 'x';
    }
    return strcmp(text, closing) == 0 && (shape->rank || *closing) && shape_count(shape, &count);
}

static bool parse_range(const char *text, uint64_t *first, uint64_t *last)
{
    if (!take_count(&text, first) || !*first)
        return false;
    *last = *first;
    return !*text || (*text == '-' && options_parse_count(text + 1, last) && *last >= *first);
}

static bool parse_duration(const char *text, uint64_t *duration_ms)
{
    static const struct {
        const char *name;
        double ms;
    } units[] = {{"", 1e3}, {"ms", 1}, {"s", 1e3}, {"m", 60e3}, {"h", 3600e3}};
    char *end;
    double amount = strtod(text, &end);
    for (size_t i = 0; i < sizeof units / sizeof units[0]; i++) {
        if (end != text && strcmp(end, units[i].name) == 0 && amount >= 0 &&
            amount * units[i].ms <= 24 * 86400e3) {
            *duration_ms = (uint64_t)ceil(amount * units[i].ms);
            return true;
        }
    }
    return false;
}

static bool parse_choice(const char *text, const char *words, uint64_t *place)
{
    for (*place = 0; *words; ++*place) {
        size_t length = strcspn(words, "|");
        if (strlen(text) == length && strncmp(text, words, length) == 0)
            return true;
        words += length + (words[length] == '|');
    }
    return false;
}

/* Returns what the value should have been, or NULL if it is sound. */
static const char *parse_value(const struct spec *spec, const char *text, uint64_t *number)
{
    enum dtype dtype;
    struct number any;
    switch (spec->kind) {
    case FLAG:
        return NULL;
    case TEXT:
        return *text ? NULL : "a value";
    case COUNT:
        return options_parse_count(text, number) ? NULL : "a whole number";
    case POSITIVE:
        return options_parse_count(text, number) && *number ? NULL : "a whole number from 1";
    case DURATION:
        return parse_duration(text, number) ? NULL : "a time of up to 24 days, such as 500ms, 10s, 2m or 1h";
    case DTYPE:
        if (!dtype_parse(text, strlen(text), &dtype))
            return spec->help;
        *number = dtype;
        return NULL;
    case SHAPE:
        return strchr(text, '=') || options_parse_shape(text, &given_shape) ? NULL : SHAPE_EXPECTED;
    case CHOICE:
        return parse_choice(text, spec->value, number) ? NULL : spec->value;
    case SEPARATOR:
        text = strcmp(text, "tab") == 0 || strcmp(text, "\\t") == 0 ? "\t"
               : strcmp(text, "space") == 0                         ? " "
                                                                    : text;
        *number = (unsigned char)*text;
        return strlen(text) == 1 && strchr(",;:|/~^ \t", *text) ? NULL : "one of , ; : | / ~ ^ tab space";
    case RANGE:
        return parse_range(text, number, &last_column) ? NULL : "a column or a range, such as 3 or 2-5";
    case NUMBER:
        return numeral_parse(text, &any) == NUMERAL_OK ? NULL : "a number or nan";
    }
    return NULL;
}

static enum cli_status record(enum option_id id, const char *text)
{
    const struct spec *spec = &specs[id];
    static int count;
    if (count == OPTIONS_MAX_GIVEN)
        return cli_fail(CLI_USAGE, "more than %d options", OPTIONS_MAX_GIVEN);
    given[count] = (struct given){id, text};
    if (asprintf(&spelt_out[count++], "--%s%s%s", spec->name, spec->kind == FLAG ? "" : "=", text) < 0)
        return cli_fail(CLI_REFUSED, "out of memory");
    return CLI_OK;
}

static enum cli_status take_option(enum option_id id, const char *text)
{
    const char *expected = parse_value(&specs[id], text, &numbers[id]);
    if (expected)
        return cli_fail(CLI_USAGE, "--%s takes %s, not '%s'", specs[id].name, expected, text);
    if (id == OPTION_COLUMNS && texts[id])
        return cli_fail(CLI_USAGE, "give --columns once, with one range such as 2-5");
    if ((id == OPTION_ROW_IDS || id == OPTION_AMONG) && texts[id])
        return cli_fail(CLI_USAGE, "give --%s once, with all the ids", specs[id].name);
    if (id == OPTION_OUTPUT && option_each(id, OPTIONS_MAX_OUTPUTS - 1))
        return cli_fail(CLI_USAGE, "more than %d outputs", OPTIONS_MAX_OUTPUTS);
    texts[id] = text;
    return record(id, text);
}

/* As getopt_long, except that a word that starts like a negative number is no option. */
static int next_option(int argc, char **argv, const struct option *table)
{
    char *word = optind < argc ? argv[optind] : NULL;
    if (!word || word[0] != '-' || !(isdigit((unsigned char)word[1]) || word[1] == '.'))
        return getopt_long(argc, argv, "-:fhk:o:", table, NULL);
    optarg = argv[optind++];
    return 1;
}

enum cli_status options_parse(int argc, char **argv)
{
    struct option table[OPTION_IDS + 1] = {0};
    int words = 0;
    for (int i = 0; i < OPTION_IDS; i++)
        table[i] = (struct option){specs[i].name, specs[i].kind != FLAG, NULL, FIRST_CODE + i};
    /* With the leading -, getopt hands over the other words in order and moves none of them. */
    for (int code; (code = next_option(argc, argv, table)) != -1;) {
        if (code == 1) {
            argv[words++] = optarg;
            continue;
        }
        if (code == ':')
            return cli_fail(CLI_USAGE, "%s needs a value", argv[optind - 1]);
        if (code == '?' && optopt && optopt < FIRST_CODE)
            return cli_fail(CLI_USAGE, "unknown option -%c; see `gpucomm help`", optopt);
        if (code == '?')
            return cli_fail(CLI_USAGE, "unknown option %s; see `gpucomm help`", argv[optind - 1]);
        int id = 0;
        while (code != FIRST_CODE + id && code != specs[id].letter)
            id++;
        if (take_option((enum option_id)id, specs[id].kind == FLAG ? "" : optarg))
            return CLI_USAGE;
    }
    while (optind < argc)
        argv[words++] = argv[optind++];
    argv[words] = NULL;
    return CLI_OK;
}

enum cli_status options_check(const char *verb, uint64_t allowed)
{
    verb_options = allowed;
    for (int i = 0; i < OPTION_IDS; i++) {
        if (texts[i] && !(allowed >> i & 1))
            return cli_fail(CLI_USAGE, "%s has no option --%s; see `gpucomm help %s`", verb, specs[i].name,
                            verb);
    }
    for (size_t i = 0; i < sizeof contradictions / sizeof contradictions[0]; i++) {
        const enum option_id *pair = contradictions[i];
        if (texts[pair[0]] && texts[pair[1]])
            return cli_fail(CLI_USAGE, "give --%s or --%s, not both", specs[pair[0]].name,
                            specs[pair[1]].name);
    }
    /* INPUT=SHAPE is for a model's importer. */
    if (texts[OPTION_SHAPE] && strchr(texts[OPTION_SHAPE], '=') && !(allowed & OPTION(STATE)))
        return cli_fail(CLI_USAGE, "--shape takes " SHAPE_EXPECTED ", not '%s'", texts[OPTION_SHAPE]);
    if (texts[OPTION_INTERVAL] && allowed & OPTION(FOLLOW) && !texts[OPTION_FOLLOW])
        return cli_fail(CLI_USAGE, "--interval needs --follow");
    const char *output = option_each(OPTION_OUTPUT, 0);
    if (texts[OPTION_FORMAT] && texts[OPTION_JSON] && (!output || strcmp(output, "-") == 0))
        return cli_fail(CLI_USAGE, "give --format or --json, not both, unless -o names a file");
    return CLI_OK;
}

enum cli_status options_refuse(uint64_t unwanted, const char *subject)
{
    verb_options &= ~unwanted;
    for (int id = 0; id < OPTION_IDS; id++) {
        if (texts[id] && unwanted >> id & 1)
            return cli_fail(CLI_USAGE, "--%s is not for %s", specs[id].name, subject);
    }
    return CLI_OK;
}

enum cli_status options_check_uses(unsigned uses)
{
    for (size_t i = 0; i < sizeof reading_uses / sizeof reading_uses[0]; i++) {
        for (int id = 0; id < OPTION_IDS && !(uses & reading_uses[i].use); id++) {
            if (texts[id] && reading_uses[i].options >> id & 1)
                return cli_fail(CLI_USAGE, "--%s would do nothing here: it needs %s", specs[id].name,
                                reading_uses[i].needs);
        }
    }
    return CLI_OK;
}

bool option_allowed(enum option_id id)
{
    return verb_options >> id & 1;
}

void options_describe(uint64_t which)
{
    for (int i = 0; i < OPTION_IDS; i++) {
        const struct spec *spec = &specs[i];
        char letter[] = {'-', spec->letter, ',', ' ', '\0'}, usage[64];
        snprintf(usage, sizeof usage, "%s--%s %s", spec->letter ? letter : "", spec->name,
                 spec->value ? spec->value : "");
        if (which >> i & 1)
            printf("  %-22s  %s\n", usage, spec->help);
    }
}

bool option_given(enum option_id id)
{
    return texts[id] != NULL;
}

const char *option_text(enum option_id id)
{
    return texts[id];
}

uint64_t option_number(enum option_id id, uint64_t fallback)
{
    return texts[id] ? numbers[id] : fallback;
}

const char *option_each(enum option_id id, int index)
{
    const struct given *option = given;
    while (option->text && (option->id != id || index--))
        option++;
    return option->text;
}

char *const *options_spelt_out(void)
{
    return spelt_out;
}

unsigned option_flags(void)
{
    return (texts[OPTION_KEEP] ? GPUCOMM_KEEP : 0) | (texts[OPTION_SHARED] ? GPUCOMM_SHARED : 0) |
           (texts[OPTION_REPLACE] ? GPUCOMM_REPLACE : 0);
}

gpucomm_value option_value(const char *key, enum option_id id)
{
    if (!texts[id])
        return gpucomm_nil(key);
    if (specs[id].kind == FLAG)
        return gpucomm_bool(key, true);
    return specs[id].kind == TEXT || specs[id].kind == CHOICE ? gpucomm_text(key, texts[id])
                                                              : gpucomm_uint(key, numbers[id]);
}

static enum table_choice choice(enum option_id yes, enum option_id no)
{
    return texts[yes] ? TABLE_YES : texts[no] ? TABLE_NO : TABLE_DETECT;
}

struct input_options options_for_input(unsigned dtypes)
{
    return (struct input_options){
        .dtypes = dtypes,
        .raw = option_given(OPTION_RAW),
        .shape = option_given(OPTION_SHAPE) ? &given_shape : NULL,
        .table = {.separator = (int)numbers[OPTION_SEPARATOR],
                  .decimal_comma = option_given(OPTION_DECIMAL_COMMA),
                  .header = choice(OPTION_HEADER, OPTION_NO_HEADER),
                  .index = choice(OPTION_INDEX, OPTION_NO_INDEX),
                  .comments = choice(OPTION_COMMENTS, OPTION_NO_COMMENTS),
                  .quotes = choice(OPTION_QUOTES, OPTION_NO_QUOTES),
                  .skip_lines = numbers[OPTION_SKIP],
                  .first_column = numbers[OPTION_COLUMNS],
                  .last_column = last_column,
                  .empty = texts[OPTION_EMPTY],
                  .dtype = (enum dtype)numbers[OPTION_DTYPE],
                  .dtype_chosen = option_given(OPTION_DTYPE)},
    };
}
