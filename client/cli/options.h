/* The command line's options: one table parses, checks and describes them. Main thread. */
#ifndef CLIENT_CLI_OPTIONS_H
#define CLIENT_CLI_OPTIONS_H

#include "client/cli/file/input.h"
#include "client/cli/message.h"
#include "client/lib/gpucomm.h"

/* In the order that help lists them. */
enum option_id {
    OPTION_ROUNDS,
    OPTION_ENDLESS,
    OPTION_GATED,
    OPTION_PRIORITY,
    OPTION_ROUND,
    OPTION_FOLLOW,
    OPTION_UNFINISHED,
    OPTION_METRIC,
    OPTION_ROW_IDS,
    OPTION_FIELD,
    OPTION_NEAREST,
    OPTION_WHERE,
    OPTION_AMONG,
    OPTION_DTYPE,
    OPTION_SHAPE,
    OPTION_KEEP,
    OPTION_SHARED,
    OPTION_REPLACE,
    OPTION_LIVE,
    OPTION_OFFSET,
    OPTION_COUNT,
    OPTION_OUTPUT,
    OPTION_FORMAT,
    OPTION_PLOT,
    OPTION_RAW,
    OPTION_HEADER,
    OPTION_NO_HEADER,
    OPTION_INDEX,
    OPTION_NO_INDEX,
    OPTION_COMMENTS,
    OPTION_NO_COMMENTS,
    OPTION_QUOTES,
    OPTION_NO_QUOTES,
    OPTION_SEPARATOR,
    OPTION_DECIMAL_COMMA,
    OPTION_EMPTY,
    OPTION_SKIP,
    OPTION_COLUMNS,
    OPTION_NAME,
    OPTION_PUBLIC,
    OPTION_CHECK,
    OPTION_CONSTANT,
    OPTION_STATE,
    OPTION_BUFFERS,
    OPTION_INTERVAL,
    OPTION_ONCE,
    OPTION_JSON,
    OPTION_TIMEOUT,
    OPTION_SOCKET,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_IDS
};

#define OPTIONS_MAX_OUTPUTS 32
#define OPTIONS_MAX_GIVEN 256

#define OPTION(name) (UINT64_C(1) << OPTION_##name)
#define OPTIONS_COMMON (OPTION(JSON) | OPTION(TIMEOUT) | OPTION(SOCKET) | OPTION(HELP) | OPTION(VERSION))
#define OPTIONS_READING                                                                                      \
    (OPTION(DTYPE) | OPTION(RAW) | OPTION(HEADER) | OPTION(NO_HEADER) | OPTION(INDEX) | OPTION(NO_INDEX) |   \
     OPTION(SEPARATOR) | OPTION(DECIMAL_COMMA) | OPTION(EMPTY) | OPTION(SKIP) | OPTION(COLUMNS) |            \
     OPTION(COMMENTS) | OPTION(NO_COMMENTS) | OPTION(QUOTES) | OPTION(NO_QUOTES))
#define OPTIONS_PROGRAM (OPTION(KEEP) | OPTION(SHARED) | OPTION(REPLACE))
#define OPTIONS_MODEL (OPTION(DTYPE) | OPTION(SHAPE) | OPTION(CONSTANT) | OPTION(STATE) | OPTION(OUTPUT))
#define OPTIONS_WRITING (OPTION(OUTPUT) | OPTION(FORMAT) | OPTION(PLOT))

/* Leaves the other words at the start of `argv`, with NULL after them. */
enum cli_status options_parse(int argc, char **argv);
/* Refuses options outside `allowed`, and pairs that contradict each other. */
enum cli_status options_check(const char *verb, uint64_t allowed);
/* Refuses options that the verb takes, but not for this subject. */
enum cli_status options_refuse(uint64_t unwanted, const char *subject);
/* Whether the verb that was checked takes the option. */
bool option_allowed(enum option_id id);
void options_describe(uint64_t which);

bool option_given(enum option_id id);
const char *option_text(enum option_id id); /* NULL if absent */
/* A count, milliseconds, an enum dtype, a character, or the place of a word among the option's choices. */
uint64_t option_number(enum option_id id, uint64_t fallback);
/* Each value of an option that may be repeated, in turn, and then NULL. */
const char *option_each(enum option_id id, int index);
/* Every option in the order given, as "--NAME=VALUE" or "--NAME", then NULL. */
char *const *options_spelt_out(void);
/* GPUCOMM_KEEP, GPUCOMM_SHARED and GPUCOMM_REPLACE. */
unsigned option_flags(void);
/* As a request's key: nil if absent. */
gpucomm_value option_value(const char *key, enum option_id id);

/* How to read a file, from OPTIONS_READING and --shape. */
struct input_options options_for_input(unsigned dtypes);
/* Refuses an option of OPTIONS_READING that no input had a use for. `uses` is the sum of theirs. */
enum cli_status options_check_uses(unsigned uses);

bool options_parse_count(const char *text, uint64_t *count);
/* "3,4", "3x4" or "[3, 4]". */
bool options_parse_shape(const char *text, struct shape *shape);

#endif
