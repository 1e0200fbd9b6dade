/* Binds an op's arguments, and lays out its area. Loop thread. */
#include "daemon/program/prepared.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/program/crew.h"

/* With more steps, a loaded op that is called by itself may count on its arrays' being in device memory. */
#define LOADED_SMALL_STEPS 4

struct prepared *prepared_make(struct op *op, const struct peer *peer, bool is_lane, struct error *error)
{
    size_t field_count = (size_t)op->signature.field_count,
           named = op->program ? (size_t)op->program->buffer_count : 0;
    size_t uses_at = offsetof(struct prepared, binding.fields) + field_count * sizeof(struct bound_field);
    size_t graph_at = uses_at + (field_count + named) * sizeof(struct prepared_use);
    char *memory =
        calloc(1, graph_at + (op->program ? sizeof(struct graph) + named * sizeof(struct buffer *) : 0));
    struct prepared *prepared = (struct prepared *)(void *)memory;
    if (!prepared) {
        text_no_memory(error, "this job");
        return NULL;
    }
    prepared->references = 1;
    prepared->op = op;
    prepared->user = peer->user;
    prepared->admin = peer->admin;
    prepared->is_lane = is_lane;
    prepared->uses = (struct prepared_use *)(void *)(memory + uses_at);
    op->references++;
    if (op->program) {
        op->program->references++;
        prepared->graph = (struct graph *)(void *)(memory + graph_at);
    }
    return prepared;
}

void prepared_release(struct prepared *prepared)
{
    if (!prepared || --prepared->references)
        return;
    if (prepared->graph) {
        free(prepared->graph->nodes);
        free(prepared->graph->arrays);
        free(prepared->graph->crew);
        allocation_release(prepared->image);
        program_release(prepared->op->program);
    }
    op_release(prepared->op);
    free(prepared);
}

void prepared_count_users(const struct prepared *prepared, int change)
{
    prepared->op->users += (size_t)change;
    for (int word = 0; word < WORKER_MAX_OPS / 64 && prepared->graph; word++)
        for (uint64_t left = prepared->graph->ops[word]; left; left &= left - 1)
            registry_by_id(64 * word + __builtin_ctzll(left))->users += (size_t)change;
}

bool prepared_runs(const struct prepared *prepared, const struct op *op)
{
    return prepared->graph ? prepared->graph->ops[op->id / 64] >> op->id % 64 & 1 : prepared->op == op;
}

void prepared_give_buffer(struct prepared *prepared, int field, struct buffer *buffer)
{
    prepared->buffers[field] = buffer;
    prepared->binding.fields[field] =
        (struct bound_field){.given = true, .dtype = buffer->dtype, .shape = buffer->shape};
}

static int gather_uses(struct prepared *prepared, struct error *error)
{
    const struct signature *signature = &prepared->op->signature;
    const struct program *program = prepared->op->program;
    for (int i = 0; program && i < program->buffer_count; i++)
        prepared->uses[prepared->use_count++] = (struct prepared_use){
            prepared->graph->buffers[i], program->buffers[i].reads, program->buffers[i].writes};
    for (int a = 0; a < signature->field_count; a++) {
        struct buffer *buffer = prepared->buffers[a];
        struct prepared_use *use = prepared->uses;
        if (!buffer)
            continue;
        for (int b = 0; b < a; b++)
            if (buffer == prepared->buffers[b] &&
                (signature->fields[a].kind != FIELD_IN || signature->fields[b].kind != FIELD_IN) &&
                !signature_may_alias(signature, a, b))
                return error_set(error, ERROR_BAD_ARGUMENT, "%s and %s cannot both be buffer '%s'",
                                 signature->fields[b].name, signature->fields[a].name, buffer->name.text);
        while (use->buffer && use->buffer != buffer)
            use++;
        if (program && use->buffer && (use->writes || signature->fields[a].kind != FIELD_IN))
            return error_set(error, ERROR_BAD_ARGUMENT,
                             "%s cannot be buffer '%s', which the program itself names",
                             signature->fields[a].name, buffer->name.text);
        prepared->use_count += !use->buffer;
        use->buffer = buffer;
        use->writes |= signature->fields[a].kind != FIELD_IN;
        use->reads |= signature->fields[a].kind != FIELD_OUT;
    }
    return 0;
}

static void append(struct prepared *prepared, uint32_t fields, uint64_t *end_bytes)
{
    EACH_FIELD (i, fields) {
        prepared->offsets[i] = *end_bytes;
        *end_bytes += ROUND_UP(prepared->binding.fields[i].size_bytes, 16);
    }
}

/* Appends to the area the arrays of one kind that lie nowhere else, and returns their set. */
static uint32_t append_kind(struct prepared *prepared, enum field_kind kind)
{
    uint32_t fields = 0;
    for (int i = 0; i < prepared->op->signature.field_count; i++)
        fields |= (uint32_t)(prepared->op->signature.fields[i].kind == kind && !prepared->buffers[i]) << i;
    fields &= ~(prepared->constants | prepared->own_states | prepared->unshown);
    append(prepared, fields, &prepared->area_bytes);
    prepared->in_area |= fields;
    return fields;
}

void prepared_count_steps(const struct bound_step *steps, int count, uint64_t *step_count, uint64_t *tiles)
{
    for (const struct bound_step *step = steps; step < steps + count; step++) {
        *tiles += howmany(step->items, step->grain) * step->repeats;
        *step_count += step->items ? step->repeats : 0;
    }
}

static void lay_out(struct prepared *prepared)
{
    append_kind(prepared, FIELD_IN);
    prepared->output_offset = prepared->area_bytes;
    prepared->outputs = append_kind(prepared, FIELD_INOUT);
    prepared->input_bytes = prepared->area_bytes;
    prepared->outputs |= append_kind(prepared, FIELD_OUT);
    prepared->output_bytes = prepared->area_bytes - prepared->output_offset;
    append_kind(prepared, FIELD_SCRATCH);
    append(prepared, prepared->constants, &prepared->constant_bytes);
    prepared->own_bytes = prepared->constant_bytes;
    append(prepared, prepared->own_states, &prepared->own_bytes);

    struct graph *graph = prepared->graph;
    uint64_t steps = graph ? graph->steps : 0;
    if (graph) {
        graph->intermediate_offset = prepared->area_bytes;
        prepared->area_bytes += graph->intermediate_bytes;
    }
    prepared_count_steps(prepared->binding.steps, prepared->op->signature.step_count, &steps,
                         &prepared->round_tiles);
    prepared->is_small =
        (graph || prepared->op->builtin || steps <= LOADED_SMALL_STEPS) &&
        call_is_small(prepared->area_bytes, graph ? graph->node_bytes : 0, steps, prepared->round_tiles);
}

int prepared_bind(struct prepared *prepared, struct error *error)
{
    const struct signature *signature = &prepared->op->signature;
    if ((prepared->graph ? graph_bind(prepared, false, error)
                         : signature_bind(signature, &prepared->binding, error)) ||
        gather_uses(prepared, error))
        return -1;
    for (int i = 0; i < signature->field_count; i++)
        if (signature_keep_scalar(signature, i, &prepared->binding.fields[i].scalar, error))
            return -1;
    prepared->buffer_changes = buffer_changes();
    lay_out(prepared);
    if (prepared->graph && crew_make(prepared, error))
        return -1;
    uint64_t most_bytes = prepared->is_lane ? MIB(config.lane_payload_mib) : WIRE_MAX_DATA_BYTES;
    bool outputs_fit = prepared->output_bytes <= most_bytes;
    if (outputs_fit && (!prepared->is_lane || prepared->input_bytes <= most_bytes))
        return 0;
    return error_set(error, ERROR_LIMIT,
                     "%" PRIu64 " bytes of %s are more than the %" PRIu64
                     " that a %s carries; use buffers for them",
                     outputs_fit ? prepared->input_bytes : prepared->output_bytes,
                     outputs_fit ? "inputs" : "outputs", most_bytes, prepared->is_lane ? "lane" : "reply");
}

static int check_same_ports(const struct signature *old, const struct signature *new, struct error *error)
{
    bool same = old->field_count == new->field_count;
    for (int i = 0; i < old->field_count && same; i++) {
        const struct field *a = &old->fields[i], *b = &new->fields[i];
        same = a->kind == b->kind && strcmp(a->name, b->name) == 0;
    }
    return same ? 0
                : error_set(error, ERROR_BAD_ARGUMENT,
                            "its arguments, states and outputs are not the same, in the same order");
}

static int check_same_forms(const struct prepared *old, const struct prepared *new, struct error *error)
{
    char before[SHAPE_TEXT_BYTES], after[SHAPE_TEXT_BYTES];
    for (int i = 0; i < old->op->signature.field_count; i++) {
        const struct field *field = &old->op->signature.fields[i];
        const struct bound_field *a = &old->binding.fields[i], *b = &new->binding.fields[i];
        bool is_shown = (old->outputs | old->own_states) >> i & 1;
        if ((is_shown || field->kind == FIELD_STEER) &&
            (a->dtype != b->dtype || (is_shown && !shape_equal(&a->shape, &b->shape))))
            return error_set(error, ERROR_BAD_ARGUMENT,
                             "%s would change from %s of shape %s to %s of shape %s", field->name,
                             dtype_name(a->dtype), shape_format(&a->shape, before), dtype_name(b->dtype),
                             shape_format(&b->shape, after));
    }
    return old->own_states == new->own_states && old->outputs == new->outputs
               ? 0
               : error_set(error, ERROR_BAD_ARGUMENT, "its states would change");
}

struct prepared *prepared_again(const struct prepared *old, struct op *op, uint32_t steered,
                                const uint64_t *scalars, struct error *error)
{
    const struct signature *signature = &old->op->signature;
    struct prepared *new =
        check_same_ports(signature, &op->signature, error)
            ? NULL
            : prepared_make(op, &(struct peer){.user = old->user, .admin = old->admin}, old->is_lane, error);
    if (!new)
        return NULL;
    new->inputs = old->inputs;
    new->constants = old->constants;
    for (int i = 0; i < signature->field_count; i++) {
        const char *word = steered >> i & 1 ? signature_word(signature, i, scalars[i]) : NULL;
        new->binding.fields[i] = old->binding.fields[i];
        new->binding.fields[i].given |= steered >> i & 1;
        if (old->buffers[i])
            prepared_give_buffer(new, i, old->buffers[i]);
        if (steered >> i & 1)
            new->binding.fields[i].scalar = (struct scalar){
                number_load(old->binding.fields[i].dtype, &scalars[i]), word, word ? strlen(word) : 0};
    }
    if (op == old->op && op->program)
        memcpy((void *)new->graph->buffers, (void *)old->graph->buffers,
               (size_t)op->program->buffer_count * sizeof(struct buffer *));
    if (!prepared_bind(new, error) && !check_same_forms(old, new, error))
        return new;
    prepared_release(new);
    return NULL;
}
