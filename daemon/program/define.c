/* Puts a program together: turns the names in its nodes into values, ports and buffers. Loop thread. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/program/prepared.h"
#include "proto/escape.h"

/* What a `$name` means at this point of the program. */
struct meaning {
    struct name name;
    int value;     /* or -1 for a scalar */
    int port;      /* of that name, or -1 */
    int node;      /* that wrote it last, or -1 */
    int old_value; /* what that node itself reads by this name, or -1 */
};

struct program_scope {
    struct names values, buffers;
    bool is_declared;
    int count;
    struct meaning meanings[];
};

static struct signature *ports_of(const struct program *program)
{
    return &program->op->signature;
}

/* Whether it is valid UTF-8 without control characters, and fits. */
static bool copy_plain(char *to, size_t most_bytes, struct text text)
{
    char escaped[PROGRAM_MAX_SUMMARY + 8];
    if (text.length > most_bytes || memchr(text.bytes, 0, text.length))
        return false;
    text_copy(to, text);
    escape_text(escaped, sizeof escaped, to, false);
    return strcmp(escaped, to) == 0;
}

static int charge(struct program *program, size_t size_bytes, struct error *error)
{
    struct user *owner = program->name.owner;
    if (owner->program_bytes + size_bytes > PROGRAM_MAX_BYTES_FOR_USER)
        return error_set(error, ERROR_LIMIT,
                         "your programs take %" PRIu64 " bytes of the daemon's memory; delete one",
                         owner->program_bytes);
    owner->program_bytes += size_bytes;
    program->charged_bytes += size_bytes;
    return 0;
}

struct program *program_begin(const struct name *name, size_t node_count, size_t operand_count,
                              struct text summary, struct error *error)
{
    char text[PROGRAM_MAX_SUMMARY + 1];
    size_t value_count = operand_count + SIGNATURE_MAX_FIELDS,
           buffer_count = MIN(operand_count, PROGRAM_MAX_BUFFERS);
    size_t size_bytes = sizeof(struct program) + node_count * sizeof(struct program_node) +
                        operand_count * sizeof(struct operand) +
                        buffer_count * sizeof(struct program_buffer) +
                        value_count * sizeof(struct program_value);
    struct program *program = calloc(1, size_bytes);
    if (!program) {
        text_no_memory(error, "a program");
        return NULL;
    }
    *program =
        (struct program){.references = 1,
                         .op = calloc(1, sizeof *program->op),
                         .name = *name,
                         .nodes = (struct program_node *)(program + 1),
                         .scope = calloc(1, sizeof *program->scope + value_count * sizeof(struct meaning))};
    program->operands = (struct operand *)(program->nodes + node_count);
    program->buffers = (struct program_buffer *)(program->operands + operand_count);
    program->values = (struct program_value *)(program->buffers + buffer_count);
    if (program->op) {
        memcpy(program->op->name, name->text, sizeof name->text);
        program->op->references = 1;
        program->op->program = program;
        program->op->owner = name->owner;
    }
    if (!program->op || !program->scope)
        text_no_memory(error, "a program");
    else if (!copy_plain(text, PROGRAM_MAX_SUMMARY, summary))
        error_set(error, ERROR_BAD_ARGUMENT, "summary must be one line of at most %d bytes",
                  PROGRAM_MAX_SUMMARY);
    else if (!charge(program, size_bytes + sizeof *program->op, error) &&
             !signature_set_summary(ports_of(program), text, error))
        return program;
    program_release(program);
    return NULL;
}

void program_release(struct program *program)
{
    if (!program || --program->references)
        return;
    program->name.owner->program_bytes -= program->charged_bytes;
    for (int i = 0; i < program->node_count; i++)
        op_release(program->nodes[i].op);
    if (program->op) {
        program->op->program = NULL;
        op_release(program->op);
    }
    free(program->scope);
    free(program->constants);
    free(program);
}

int program_blame_node(const struct program *program, int node, struct error *error)
{
    char context[WIRE_MAX_NAME + 32];
    if (node < program->node_count)
        snprintf(context, sizeof context, "node %d (%s)", node, program->nodes[node].op->name);
    else
        snprintf(context, sizeof context, "node %d", node);
    return error_prefix(error, context);
}

static int read_name(const struct program *program, struct name *name, struct text text, struct error *error)
{
    *name = (struct name){.owner = program->name.owner};
    if (text.length && copy_plain(name->text, WIRE_MAX_NAME, text))
        return 0;
    return error_set(error, ERROR_BAD_ARGUMENT,
                     "'%.*s' is not a value's name, which has 1 to %d bytes and no control characters",
                     TEXT_SHOWN(text), WIRE_MAX_NAME);
}

static struct meaning *find_meaning(const struct program *program, const struct name *name)
{
    struct name *found = names_find(&program->scope->values, name);
    return found ? CONTAINER(found, struct meaning, name) : NULL;
}

static struct meaning *add_meaning(struct program *program, const struct name *name, int value, int port)
{
    struct meaning *meaning = &program->scope->meanings[program->scope->count++];
    *meaning = (struct meaning){*name, value, port, -1, -1};
    names_insert(&program->scope->values, &meaning->name);
    return meaning;
}

static int add_value(struct program *program, int port, unsigned dtypes)
{
    program->values[program->value_count] = (struct program_value){port, -1, dtypes};
    if (port >= 0)
        program->ports[port].value = program->value_count;
    return program->value_count++;
}

/* As in a signature, with a name for each size that is not fixed. */
static const char *describe_shape(const struct view *view, char text[SHAPE_TEXT_BYTES])
{
    char *end = stpcpy(text, view->given ? "[" : "[*n");
    for (int i = 0; i < view->shape.rank && view->given; i++)
        end += view->shape.dims[i] == PROGRAM_ANY_SIZE
                   ? snprintf(end, 24, "%sn%d", i ? ", " : "", i)
                   : snprintf(end, 24, "%s%" PRIu64, i ? ", " : "", view->shape.dims[i]);
    stpcpy(end, "]");
    return text;
}

int program_declare(struct program *program, struct text text, const struct view *form, bool is_state,
                    struct error *error)
{
    struct name name;
    char shape[SHAPE_TEXT_BYTES];
    if (read_name(program, &name, text, error))
        return -1;
    if (find_meaning(program, &name))
        return error_set(error, ERROR_BAD_ARGUMENT, "%s is declared twice", name.text);
    int port = signature_add_array(ports_of(program), name.text, is_state ? FIELD_INOUT : FIELD_IN,
                                   1u << form->dtype, describe_shape(form, shape), error);
    if (port < 0)
        return -1;
    ports_of(program)->fields[port].required = !is_state;
    program->states |= (uint32_t)is_state << port;
    program->scope->is_declared |= !is_state;
    program->ports[port].view = *form;
    add_meaning(program, &name, add_value(program, port, 1u << form->dtype), port);
    return 0;
}

int program_add_node(struct program *program, struct text text, bool admin, struct error *error)
{
    struct op *op = program_find_op(&(struct peer){.user = program->name.owner, .admin = admin}, text, error);
    if (op && op->program)
        error_set(error, ERROR_BAD_ARGUMENT, "%s is a program, and programs do not nest", op->name);
    if (op && op->is_search)
        error_set(error, ERROR_BAD_ARGUMENT, "%s shares its scans with other clients, so it cannot be a node",
                  op->name);
    if (!op || op->program || op->is_search)
        return program_blame_node(program, program->node_count, error);
    op->references++;
    program->nodes[program->node_count++] = (struct program_node){op, program->operand_count, 0};
    return 0;
}

static const struct signature *newest_signature(const struct program *program)
{
    return &program->nodes[program->node_count - 1].op->signature;
}

static int add_operand(struct program *program, struct operand operand)
{
    program->operands[program->operand_count++] = operand;
    program->nodes[program->node_count - 1].operand_count++;
    return 0;
}

static int give_scalar_port(struct program *program, int index, const struct name *name, struct error *error)
{
    const struct field *field = &newest_signature(program)->fields[index];
    const struct meaning *meaning = find_meaning(program, name);
    if (meaning && meaning->value >= 0)
        return error_set(error, ERROR_BAD_ARGUMENT, "%s takes one number or word, and $%s is an array",
                         field->name, name->text);
    int port =
        meaning ? meaning->port
                : signature_add_like(ports_of(program), name->text, newest_signature(program), index, error);
    if (port < 0)
        return -1;
    if (!meaning)
        add_meaning(program, name, -1, port);
    ports_of(program)->fields[port].required |= field->required;
    if (field->kind == FIELD_PARAM)
        ports_of(program)->fields[port].kind = FIELD_PARAM;
    return add_operand(program, (struct operand){.source = OPERAND_PORT, .field = index, .index = port});
}

/* The value that a node reads by this name. One that has not been written is an argument. */
static int find_value(struct program *program, int index, const struct name *name, const struct view *view,
                      struct error *error)
{
    const struct field *field = &newest_signature(program)->fields[index];
    struct meaning *meaning = find_meaning(program, name);
    bool just_written = meaning && meaning->node == program->node_count - 1;
    int value = !meaning ? -1 : just_written ? meaning->old_value : meaning->value;
    if (value >= 0)
        return value;
    if (program->scope->is_declared)
        return error_set(error, ERROR_BAD_ARGUMENT,
                         "$%s is never written before this, and is not in inputs or state", name->text);
    int port =
        view->given
            ? signature_add_array(ports_of(program), name->text, field->kind, field->dtypes, "[*n]", error)
            : signature_add_like(ports_of(program), name->text, newest_signature(program), index, error);
    if (port < 0)
        return -1;
    value = add_value(program, port, field->dtypes);
    if (!meaning)
        add_meaning(program, name, value, port);
    else
        *meaning = (struct meaning){meaning->name, meaning->value, port, meaning->node, value};
    return value;
}

/* A state is written where it lies. Any other name gets a new value. */
static int write_value(struct program *program, const struct field *field, const struct name *name,
                       struct error *error)
{
    struct meaning *meaning = find_meaning(program, name);
    if (meaning && meaning->port >= 0 && program->states >> meaning->port & 1)
        return meaning->value;
    if (meaning && meaning->node == program->node_count - 1)
        return error_set(error, ERROR_BAD_ARGUMENT, "$%s is two of its outputs", name->text);
    if (!meaning)
        meaning = add_meaning(program, name, -1, -1);
    meaning->old_value = meaning->value;
    meaning->node = program->node_count - 1;
    meaning->value = add_value(program, -1, field->dtypes);
    return meaning->value;
}

int program_give_value(struct program *program, int index, struct text text, const struct view *view,
                       struct error *error)
{
    const struct field *field = &newest_signature(program)->fields[index];
    struct name name;
    if (read_name(program, &name, text, error))
        return -1;
    if (!field_is_array(field))
        return view->given ? error_set(error, ERROR_BAD_ARGUMENT, "%s takes one number or word, not a view",
                                       field->name)
                           : give_scalar_port(program, index, &name, error);
    const struct meaning *meaning = find_meaning(program, &name);
    if (meaning && meaning->value < 0)
        return error_set(error, ERROR_BAD_ARGUMENT, "%s is an array, and $%s is one number or word",
                         field->name, name.text);
    int found = field->kind == FIELD_OUT ? write_value(program, field, &name, error)
                                         : find_value(program, index, &name, view, error);
    if (found < 0)
        return -1;
    struct program_value *value = &program->values[found];
    value->last_node = program->node_count - 1;
    if (!(value->dtypes & field->dtypes))
        return error_set(error, ERROR_BAD_ARGUMENT, "$%s cannot have a dtype that %s takes", name.text,
                         field->name);
    value->dtypes &= field->dtypes;
    if (value->port >= 0)
        ports_of(program)->fields[value->port].dtypes = value->dtypes;
    if (value->port >= 0 && field->kind == FIELD_INOUT)
        ports_of(program)->fields[value->port].kind = FIELD_INOUT;
    return add_operand(program, (struct operand){OPERAND_VALUE, index, found, .view = *view});
}

int program_give_buffer(struct program *program, int index, struct text text, struct error *error)
{
    enum field_kind kind = newest_signature(program)->fields[index].kind;
    const struct buffer *buffer = buffer_find(&(struct peer){.user = program->name.owner, .id = UINT64_MAX},
                                              text, kind == FIELD_IN ? BUFFER_READ : BUFFER_WRITE, error);
    if (!buffer)
        return -1;
    if (program->keep && !buffer->keep)
        return error_set(error, ERROR_BAD_ARGUMENT, "buffer '%s' must be kept, since the program is",
                         buffer->name.text);
    struct name *found = names_find(&program->scope->buffers, &buffer->name);
    if (!found && program->buffer_count == PROGRAM_MAX_BUFFERS)
        return error_set(error, ERROR_LIMIT, "a program names at most %d buffers", PROGRAM_MAX_BUFFERS);
    if (!found) {
        found = &program->buffers[program->buffer_count++].name;
        *found = buffer->name;
        names_insert(&program->scope->buffers, found);
    }
    struct program_buffer *named = CONTAINER(found, struct program_buffer, name);
    named->reads |= kind != FIELD_OUT;
    named->writes |= kind != FIELD_IN;
    return add_operand(
        program,
        (struct operand){.source = OPERAND_BUFFER, .field = index, .index = (int)(named - program->buffers)});
}

int program_give_scalar(struct program *program, int index, const struct scalar *scalar, struct error *error)
{
    struct operand operand = {OPERAND_SCALAR, index, .scalar = *scalar};
    return signature_keep_scalar(newest_signature(program), index, &operand.scalar, error) ||
           add_operand(program, operand);
}

void *program_give_constant(struct program *program, int index, enum dtype dtype, const struct shape *shape,
                            struct error *error)
{
    uint64_t count = 0;
    shape_count(shape, &count);
    size_t at = program->constant_bytes, size_bytes = ROUND_UP(count * dtype_size(dtype), 16);
    char *constants = NULL;
    if (newest_signature(program)->fields[index].kind != FIELD_IN)
        error_set(error, ERROR_BAD_ARGUMENT, "is written, so it takes a value or a buffer's name");
    else if (at + size_bytes > PROGRAM_MAX_CONSTANT_BYTES)
        error_set(error, ERROR_LIMIT,
                  "a program holds at most 1 MiB of inline arrays; put large ones in buffers");
    else if (!charge(program, size_bytes, error) &&
             !(constants = realloc(program->constants, at + size_bytes + 1)))
        text_no_memory(error, "a program");
    if (!constants)
        return NULL;
    program->constants = constants;
    program->constant_bytes += size_bytes;
    add_operand(program,
                (struct operand){OPERAND_CONSTANT, index, (int)at, .view = {true, true, dtype, *shape, 0}});
    return memset(constants + at, 0, size_bytes);
}

int program_add_output(struct program *program, struct text text, struct text value_text,
                       const struct view *view, struct error *error)
{
    struct signature *ports = ports_of(program);
    struct name name, value_name;
    char shape[SHAPE_TEXT_BYTES];
    if (read_name(program, &name, text, error) || read_name(program, &value_name, value_text, error))
        return -1;
    const struct meaning *meaning = find_meaning(program, &value_name);
    if (!meaning || meaning->value < 0)
        return error_set(error, ERROR_BAD_ARGUMENT, "no node writes $%s, which is to be an output",
                         value_name.text);
    struct program_value *value = &program->values[meaning->value];
    int twin = signature_find(ports, name.text, strlen(name.text));
    /* An argument that is changed in place comes back by itself. */
    bool comes_back = twin >= 0 && ports->fields[twin].kind == FIELD_INOUT && !(program->states >> twin & 1);
    if (comes_back && value->port == twin && !view->given)
        return 0;
    for (int i = 0; i < ports->field_count; i++)
        if (comes_back ||
            (ports->fields[i].kind == FIELD_OUT && strcmp(ports->fields[i].name, name.text) == 0))
            return error_set(error, ERROR_BAD_ARGUMENT, "two outputs are called %s", name.text);
    int port =
        signature_add_array(ports, name.text, FIELD_OUT, value->dtypes, describe_shape(view, shape), error);
    if (port < 0)
        return -1;
    program->ports[port] = (struct program_port){meaning->value, twin, *view};
    value->last_node = program->node_count;
    if (value->port < 0)
        value->port = port;
    return 0;
}

int program_finish(struct program *program, bool admin, struct error *error)
{
    free(program->scope);
    program->scope = NULL;
    struct prepared *trial =
        prepared_make(program->op, &(struct peer){.user = program->name.owner, .admin = admin}, false, error);
    int status = trial ? graph_bind(trial, true, error) : -1;
    prepared_release(trial);
    return status;
}
