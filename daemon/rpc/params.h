/* Reads a request's keys and values, as leniently as the protocol says and no more. Nothing here outlives the
 * request's method. Every failure is BAD_ARGUMENT and names the key. Loop thread. */
#ifndef DAEMON_RPC_PARAMS_H
#define DAEMON_RPC_PARAMS_H

#include <msgpack.h>

#include "daemon/base/text.h"
#include "proto/dtype.h"

/* clang-format off */
#define PARAMS_KEYS(X) \
    X(OP, op) X(ARGS, args) X(JOB, job) X(NAME, name) X(DTYPE, dtype) X(SHAPE, shape) X(DATA, data) \
    X(AFTER, after) X(LIMIT, limit) X(FROM, from) X(INTO, into) X(MORE, more) X(NAMES, names) \
    X(EPOCH, epoch) X(ROUNDS, rounds) X(GATED, gated) X(PRIORITY, priority) X(TIMEOUT_MS, timeout_ms) \
    X(ROUND, round) X(FLAGS, flags) X(DATA_READY, data_ready) X(PAUSE, pause) X(STOP, stop) \
    X(KEEP, keep) X(TEMP, temp) X(SHARED, shared) X(OFFSET, offset) X(COUNT, count) X(LIVE, live) \
    X(SHM, shm) X(SHM_OFFSET, shm_offset) X(BYTES, bytes) X(INPUTS, inputs) X(HANDOFF, handoff) \
    X(DEPTH, depth) X(NODES, nodes) X(OUTPUTS, outputs) X(STATE, state) X(SUMMARY, summary) \
    X(REPLACE, replace) X(VALUE, value) X(RESET, reset) \
    X(SOURCE, source) X(PUBLIC, public) X(FILE, file) X(HEADERS, headers) X(CHECK, check) X(UNFINISHED, unfinished) \
    X(DIMS, dims) X(METRIC, metric) X(FIELDS, fields) X(IDS, ids) X(VECTORS, vectors) X(TO, to)
/* clang-format on */
#define PARAMS_KEY_ENUM(upper, lower) KEY_##upper,

enum key { PARAMS_KEYS(PARAMS_KEY_ENUM) KEYS };

/* A member of a set of keys. */
#define KEY(upper) (UINT64_C(1) << KEY_##upper)

/* NULL for a key that is absent or nil. */
struct params {
    const msgpack_object *values[KEYS];
    const msgpack_object *map; /* that they are from */
    struct text body;          /* of a request's own: its bytes behind the msgid, or none */
};

/* Nothing, nil and an empty list (Lua's empty table) are empty maps. */
bool object_map(const msgpack_object *object, msgpack_object_map *map);
bool object_text(const msgpack_object *object, struct text *text);
bool object_number(const msgpack_object *object, struct number *number);
bool object_uint(const msgpack_object *object, uint64_t *value);
/* "a list", "a number" and so on. */
const char *object_kind(const msgpack_object *object);

/* `map` may be NULL or nil; an empty list serves as an empty map, since Lua cannot tell them apart. */
int params_read(struct params *params, const msgpack_object *map, uint64_t required, uint64_t optional,
                struct error *error);

/* Each leaves its result alone if the key is absent. */
int param_uint(const struct params *params, enum key key, uint64_t low, uint64_t high, uint64_t *value,
               struct error *error);
int param_bool(const struct params *params, enum key key, bool *value, struct error *error);
int param_text(const struct params *params, enum key key, struct text *text, struct error *error);
int param_name(const struct params *params, enum key key, char name[WIRE_MAX_NAME + 1], struct error *error);
/* The index of the value in `words`, which ends with NULL. */
int param_word(const struct params *params, enum key key, const char *const *words, int *index,
               struct error *error);
int param_map(const struct params *params, enum key key, msgpack_object_map *map, struct error *error);
/* An empty map serves as an empty list. */
int param_list(const struct params *params, enum key key, msgpack_object_array *list, struct error *error);
/* The keys dtype and shape, both present; `count` is the number of elements. */
int param_form(const struct params *params, enum dtype *dtype, struct shape *shape, uint64_t *count,
               struct error *error);

#endif
