/* An op's signature: parsed from the `//:` lines of its source, and bound to a request's arguments.
 * Pure functions, for any thread. Binding allocates nothing. */
#ifndef DAEMON_OPS_SIGNATURE_SIGNATURE_H
#define DAEMON_OPS_SIGNATURE_SIGNATURE_H

#include <stdio.h>

#include "daemon/base/text.h"
#include "proto/dtype.h"

#define SIGNATURE_MAX_FIELDS 32
#define SIGNATURE_MAX_STEPS 6
#define SIGNATURE_MAX_RULES 64
#define SIGNATURE_MAX_NODES 1024
#define SIGNATURE_MAX_WORDS 16
#define SIGNATURE_TEXT_BYTES 4096

/* Every field is one 8-byte value on the card: a pointer for the four array kinds, else a number. */
enum field_kind {
    FIELD_IN,
    FIELD_OUT,
    FIELD_INOUT,
    FIELD_SCRATCH,
    FIELD_PARAM,  /* a scalar that is fixed for the job; it may size arrays and steps */
    FIELD_STEER,  /* a scalar that flag.set may change; it sizes nothing */
    FIELD_DERIVED /* a dimension, a `let`, or the dtype of an array that allows several */
};

enum dtype_rule { DTYPE_RULE_LISTED, DTYPE_RULE_SAME, DTYPE_RULE_WIDE };

/* One place in a declared shape. */
struct axis {
    bool defines;  /* the array as given sets the dimension; otherwise it must agree with `node` */
    uint16_t node; /* if it defines, the dimension's NODE_FIELD */
};

/* Members named `text` are offsets into signature.text, and those named `node` index signature.nodes. */
struct array_form {
    int rank;
    bool any_rank;       /* [*n] */
    bool optional_first; /* [q?, d] */
    bool each;
    int model;       /* the earlier array whose shape `*n` or `q?` follows, or -1 */
    int dtype_field; /* the derived field that holds its dtype, or -1 */
    uint16_t text;
    struct axis axes[WIRE_MAX_RANK];
};

struct scalar_form {
    bool has_low, has_high;
    uint64_t default_value; /* its bits, where the dtype is fixed */
    struct number default_number, low, high;
    int word_count;
    uint16_t word_texts[SIGNATURE_MAX_WORDS];
};

/* Where a dimension comes from. */
struct derived_form {
    int array; /* -1 for a `let` or a dtype */
    int axis;
};

struct field {
    char name[WIRE_MAX_NAME + 1];
    size_t name_length;
    enum field_kind kind;
    unsigned dtypes; /* bit (1 << dtype) for each that it can have */
    bool required;
    bool is_name; /* a param that takes an index's name; no source can declare one */
    enum dtype_rule dtype_rule;
    int dtype_source; /* the earlier array that its dtype follows, unless DTYPE_RULE_LISTED */

    /* The rest is private to this folder. */
    int line;
    union {
        struct array_form array;
        struct scalar_form scalar;
        struct derived_form derived;
    };
};

static inline bool field_is_array(const struct field *field)
{
    return field->kind <= FIELD_SCRATCH;
}

/* A node of an expression's tree. */
struct node {
    uint16_t kind; /* enum node_kind */
    uint16_t operands[3];
    int64_t value; /* a constant, or a field's index */
};

/* Binding carries out one rule for each line, in the order of the file. */
struct rule {
    enum { RULE_ARRAY, RULE_SCALAR, RULE_LET, RULE_REQUIRE } kind;
    int field;
    uint16_t node, text;
};

struct step {
    uint16_t name_text, items_node, grain_node, repeats_node;
    uint16_t reading_node; /* or SIGNATURE_MAX_NODES; kernels/ops/nn/trade.h says what it promises */
    int line;
};

/* Holds no pointers, so it may be copied. */
struct signature {
    int field_count, step_count;
    struct field fields[SIGNATURE_MAX_FIELDS];

    /* The rest is private to this folder. */
    int rule_count, node_count;
    size_t text_bytes;
    uint16_t summary_text;
    struct step steps[SIGNATURE_MAX_STEPS];
    struct rule rules[SIGNATURE_MAX_RULES];
    struct node nodes[SIGNATURE_MAX_NODES];
    char text[SIGNATURE_TEXT_BYTES];
};

/* A scalar as a request gives it: a number, or a word such as "cosine" if `word` is not NULL. */
struct scalar {
    struct number number;
    const char *word;
    size_t word_length;
};

struct bound_field {
    bool given;           /* in: the request has this argument */
    struct scalar scalar; /* in: for a given scalar */
    enum dtype dtype;     /* in for a given array; out for every other array and for scalars */
    struct shape shape;   /* in for a given array; out for every other array */
    uint64_t size_bytes;  /* out: of an array */
    uint64_t value;       /* out: a scalar's or derived field's bits, from the low byte, the rest zero */
};

/* `repeats` passes over `items` items, `grain` of them to a tile. No items or no repeats skips the step. */
struct bound_step {
    uint64_t items, grain, repeats;
    uint64_t item_bytes; /* what an item reads, if a crew may share the step out; else 0 */
};

struct binding {
    struct bound_step steps[SIGNATURE_MAX_STEPS];
    struct bound_field fields[SIGNATURE_MAX_FIELDS];
};

/* A source's first byte after any byte-order mark; the end of a line; and the start of the line after that.
 */
const char *source_start(const char *source, const char *end);
const char *source_line_end(const char *line, const char *end);
const char *source_next_line(const char *line_end, const char *end);
/* Makes the compiler blame this place in the user's file for what follows. */
void source_write_place(FILE *out, const char *file, int line);

/* Fails with COMPILE, "file:line: cause". */
int signature_parse(struct signature *signature, const char *file, const char *source, size_t length,
                    struct error *error);

/* Whether an earlier step has this step's name, which is allowed but seldom meant. If so it writes a warning,
 * "file:line: cause". */
bool signature_warn_of_step(const struct signature *signature, int step, const char *file, char *text,
                            size_t size_bytes);

/* The index of the argument that a request may name so, or -1. */
int signature_find(const struct signature *signature, const char *name, size_t length);
/* The same, with an error that lists those that there are. */
int signature_find_or_fail(const struct signature *signature, struct text name, struct error *error);

/* Checks presence, dtypes, shapes and ranges, and fills in the rest. The caller has set `given` for every
 * field. Fails with BAD_ARGUMENT, "query has 383 columns but data has 384"; the caller adds the op's name. On
 * success no array has over SHAPE_MAX_ELEMENTS elements, each grain is at least 1, and a round has at most
 * 2^47 tiles. */
int signature_bind(const struct signature *signature, struct binding *binding, struct error *error);

/* Whether a written array may be the same buffer as another argument: both are declared element for element.
 */
bool signature_may_alias(const struct signature *signature, int a, int b);

/* Checks a new value for a FIELD_STEER that was bound with `dtype`, and gives its bits. */
int signature_steer(const struct signature *signature, int field, enum dtype dtype,
                    const struct scalar *scalar, uint64_t *value, struct error *error);

/* Makes a word point into the signature, so that it outlasts its request. Fails if the field has no such
 * word. */
int signature_keep_scalar(const struct signature *signature, int field, struct scalar *scalar,
                          struct error *error);
/* What a plain list of numbers becomes for this field. `binding` may be NULL. */
enum dtype field_list_dtype(const struct field *field, const struct binding *binding);

/* compose.c. Each of the last two returns the new field's index. All fail with LIMIT. */
int signature_set_summary(struct signature *signature, const char *summary, struct error *error);
int signature_add_array(struct signature *signature, const char *name, enum field_kind kind, unsigned dtypes,
                        const char *shape, struct error *error);
int signature_add_like(struct signature *signature, const char *name, const struct signature *other,
                       int index, struct error *error);
/* Checks the dtype of an array for such a signature, and words the error for a shape that does not fit. */
int signature_check_array(const struct signature *signature, int index, const struct bound_field *bound,
                          bool shape_fits, struct error *error);

/* The word that a scalar's value stands for, or NULL if the field takes numbers. */
const char *signature_word(const struct signature *signature, int field, uint64_t value);

/* The whole translation unit for an op, valid as C and as CUDA with no include path: the op interface, the
 * struct of its fields, its source under its own file name and line numbers, and an `op_entry` variable with
 * C linkage named `symbol`. The caller frees it; NULL if out of memory. */
char *signature_wrap(const struct signature *signature, const char *symbol, const char *file,
                     const char *source, size_t length);

#endif
