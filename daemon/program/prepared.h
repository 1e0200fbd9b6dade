/* A prepared program: an op with its arguments bound and checked, and its memory laid out. Runs, jobs, lanes
 * and the check at a start all make their calls from one. It holds no data and knows nothing of the wire.
 * Loop thread. */
#ifndef DAEMON_PROGRAM_PREPARED_H
#define DAEMON_PROGRAM_PREPARED_H

#include "daemon/device/allocation.h"
#include "daemon/program/graph.h"

/* Over a set of fields, in order. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it declares a name */
#define EACH_FIELD(index, fields)                                                                            \
    for (uint32_t left_##index = (fields), index; left_##index && (index = __builtin_ctz(left_##index), 1);  \
         left_##index &= left_##index - 1)
/* NOLINTEND(bugprone-macro-parentheses) */

struct prepared_use {
    struct buffer *buffer;
    bool reads, writes;
};

/* It holds its op, but no buffer: those are held by its jobs. */
struct prepared {
    size_t references;
    struct op *op;
    struct user *user; /* who calls it */
    bool admin, is_lane;
    uint64_t buffer_changes; /* when it was bound */

    /* The maker fills in these four, and the members of `binding` that are marked "in". */
    struct buffer *buffers[SIGNATURE_MAX_FIELDS]; /* NULL unless the field names one */
    uint32_t inputs;                              /* the fields whose arrays come with each call */
    uint32_t constants;                           /* a lane's inline arrays, which come once */
    struct name named;                            /* what a field that `is_name` says */

    uint32_t outputs, in_area;              /* an in/out array may be in these and in `inputs` */
    uint32_t own_states;                    /* a program's states that the caller has not given */
    uint32_t unshown;                       /* its outputs that are left out */
    uint64_t offsets[SIGNATURE_MAX_FIELDS]; /* in the area; or in the job's own block, of constants and then
                                               states */
    uint64_t input_bytes, output_offset, output_bytes, area_bytes, constant_bytes, own_bytes;
    uint64_t round_tiles;
    bool is_small; /* one round fits an express team */
    int use_count;
    struct prepared_use *uses; /* each of a different buffer */
    struct graph *graph;       /* of a program */
    struct allocation *image;  /* its nodes on the card, once a job has put there what any job can use */
    struct binding binding;    /* cut off behind the op's last field */
};

/* With no argument given yet. */
struct prepared *prepared_make(struct op *op, const struct peer *peer, bool is_lane, struct error *error);
void prepared_give_buffer(struct prepared *prepared, int field, struct buffer *buffer);
int prepared_bind(struct prepared *prepared, struct error *error);
/* Binds the same arguments to `op`, with the buffers as they are now and these bits for the steered fields.
 * Fails if the inputs, outputs or states would change. */
struct prepared *prepared_again(const struct prepared *old, struct op *op, uint32_t steered,
                                const uint64_t *scalars, struct error *error);
/* Takes NULL too. */
void prepared_release(struct prepared *prepared);

/* Counts a job in, or with -1 out of, the users of each op that it runs. */
void prepared_count_users(const struct prepared *prepared, int change);
bool prepared_runs(const struct prepared *prepared, const struct op *op);
/* Adds to the counts that call_is_small takes. */
void prepared_count_steps(const struct bound_step *steps, int count, uint64_t *step_count, uint64_t *tiles);

/* call.c */
size_t prepared_call_bytes(const struct prepared *prepared);
/* Writes what stays the same for a job's life. */
void prepared_write_call(const struct prepared *prepared, struct call *call);
/* Writes the rest, once its buffers exist. An `area` of 0 leaves that to an express team. `image` is where a
 * program's nodes are. */
void prepared_link(const struct prepared *prepared, struct call *call, const uint64_t *scalars, uint64_t area,
                   uint64_t own, uint64_t image);
void prepared_write_steps(const struct bound_step *steps, int count, uint64_t *words);

#endif
