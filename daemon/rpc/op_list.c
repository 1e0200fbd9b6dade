/* Serves op.list. Loop thread. */
#include <stdlib.h>

#include "daemon/ops/signature/internal.h"
#include "daemon/program/program.h"
#include "daemon/rpc/method.h"

/* Room for every field's name, dtypes, range and punctuation, and for each kept text twice. */
#define USAGE_BYTES (SIGNATURE_MAX_FIELDS * 320 + 2 * SIGNATURE_TEXT_BYTES)

static void pack_keyed_number(msgpack_packer *packer, const char *key, struct number number)
{
    pack_text(packer, key);
    pack_number(packer, number);
}

static char *describe_scalar(const struct signature *signature, int index, char *end)
{
    const struct field *field = &signature->fields[index];
    const struct scalar_form *form = &field->scalar;
    char dtypes[DTYPES_TEXT_BYTES], number[NUMBER_TEXT_BYTES];
    if (field->is_name)
        return stpcpy(end, "name");
    for (int i = 0; i < form->word_count; i++)
        end = stpcpy(stpcpy(end, i ? "|" : ""), signature->text + form->word_texts[i]);
    if (!form->word_count)
        end = stpcpy(end, field_dtype_varies(field) ? "number" : field_format_dtypes(field->dtypes, dtypes));
    if (form->has_low)
        end = stpcpy(stpcpy(end, " from "), number_format(form->low, number));
    if (form->has_high)
        end = stpcpy(stpcpy(end, " to "), number_format(form->high, number));
    if (field->required)
        return end;
    const char *word = signature_word(signature, index, form->default_value);
    return stpcpy(stpcpy(end, ", default "), word ? word : number_format(form->default_number, number));
}

/* "scale x=<f32 [*n]> [y=<out f32 [*n]>] [a=<f32, default 1>]" */
static void pack_usage(const struct signature *signature, const char *op_name, msgpack_packer *packer)
{
    char usage[USAGE_BYTES], dtypes[DTYPES_TEXT_BYTES];
    char *end = mempcpy(usage, op_name, strnlen(op_name, NAME_FULL_BYTES));
    for (int i = 0; i < signature->field_count; i++) {
        const struct field *field = &signature->fields[i];
        if (!field_is_argument(field))
            continue;
        end = stpcpy(stpcpy(stpcpy(end, field->required ? " " : " ["), field->name), "=<");
        if (field->kind == FIELD_OUT || field->kind == FIELD_INOUT)
            end = stpcpy(stpcpy(end, field_kind_name(field->kind)), " ");
        if (field_is_array(field))
            end = stpcpy(stpcpy(stpcpy(end, field_format_dtypes(field->dtypes, dtypes)), " "),
                         signature->text + field->array.text);
        else
            end = describe_scalar(signature, i, end);
        end = stpcpy(end, field->required ? ">" : ">]");
    }
    msgpack_pack_str_with_body(packer, usage, (size_t)(end - usage));
}

static size_t scalar_key_count(const struct field *field)
{
    const struct scalar_form *form = &field->scalar;
    return (size_t)!field->required + form->has_low + form->has_high + (form->word_count > 0);
}

static void pack_scalar_keys(const struct signature *signature, int index, msgpack_packer *packer)
{
    const struct field *field = &signature->fields[index];
    const struct scalar_form *form = &field->scalar;
    if (!field->required && form->word_count) {
        pack_key_text(packer, "default", signature_word(signature, index, form->default_value));
    } else if (!field->required) {
        pack_keyed_number(packer, "default", form->default_number);
    }
    if (form->has_low)
        pack_keyed_number(packer, "low", form->low);
    if (form->has_high)
        pack_keyed_number(packer, "high", form->high);
    if (form->word_count) {
        pack_text(packer, "words");
        msgpack_pack_array(packer, (size_t)form->word_count);
        for (int i = 0; i < form->word_count; i++)
            pack_text(packer, signature->text + form->word_texts[i]);
    }
}

static void pack_argument(const struct signature *signature, int index, msgpack_packer *packer)
{
    const struct field *field = &signature->fields[index];
    msgpack_pack_map(packer, 4 + (field_is_array(field) ? 1 : scalar_key_count(field)));
    pack_key_text(packer, "name", field->name);
    pack_key_text(packer, "kind", field_kind_name(field->kind));
    pack_text(packer, "dtypes");
    unsigned dtypes = field->is_name ? 0 : field->dtypes;
    msgpack_pack_array(packer, (size_t)__builtin_popcount(dtypes));
    for (enum dtype dtype = 0; dtype < DTYPES; dtype++)
        if (dtypes >> dtype & 1)
            pack_text(packer, dtype_name(dtype));
    pack_key_bool(packer, "required", field->required);
    if (field_is_array(field)) {
        pack_key_text(packer, "shape", signature->text + field->array.text);
    } else {
        pack_scalar_keys(signature, index, packer);
    }
}

void signature_pack(const struct signature *signature, const char *op_name, msgpack_packer *packer)
{
    size_t count = 0;
    for (int i = 0; i < signature->field_count; i++)
        count += field_is_argument(&signature->fields[i]);
    pack_key_text(packer, "summary", signature->text + signature->summary_text);
    pack_text(packer, "usage");
    pack_usage(signature, op_name, packer);
    pack_text(packer, "args");
    msgpack_pack_array(packer, count);
    for (int i = 0; i < signature->field_count; i++)
        if (field_is_argument(&signature->fields[i]))
            pack_argument(signature, i, packer);
}

static int built_in_first_by_name(const void *first, const void *second)
{
    const struct op *a = registry_by_id(*(const uint8_t *)first),
                    *b = registry_by_id(*(const uint8_t *)second);
    return a->builtin != b->builtin ? b->builtin - a->builtin : strcmp(a->name, b->name);
}

static void pack_op(msgpack_packer *packer, const struct op *op, const char *name, size_t more_keys)
{
    msgpack_pack_map(packer, 4 + SIGNATURE_PACKED_KEYS + more_keys);
    pack_key_text(packer, "name", name);
    signature_pack(&op->signature, name, packer);
    pack_key_bool(packer, "builtin", op->builtin);
    pack_key_bool(packer, "public", op->program ? op->program->shared : op->is_public);
    pack_text(packer, "error");
    pack_error(packer, op->trouble.code, op->trouble.text);
}

static void pack_program(msgpack_packer *packer, const struct program *program, const struct user *asker)
{
    char name[NAME_FULL_BYTES];
    pack_op(packer, program->op, name_format(&program->name, asker, name), 7);
    pack_key_bool(packer, "program", true);
    pack_key_text(packer, "owner", program->name.owner->name);
    pack_key_bool(packer, "keep", program->keep);
    pack_key_bool(packer, "shared", program->shared);
    pack_key_uint(packer, "nodes", (uint64_t)program->node_count);
    pack_text(packer, "state");
    msgpack_pack_array(packer, (size_t)__builtin_popcount(program->states));
    for (uint32_t left = program->states; left; left &= left - 1)
        pack_text(packer, program->op->signature.fields[__builtin_ctz(left)].name);
    pack_text(packer, "buffers");
    msgpack_pack_array(packer, (size_t)program->buffer_count);
    for (int i = 0; i < program->buffer_count; i++)
        pack_text(packer, name_format(&program->buffers[i].name, asker, name));
}

/* Other users' programs are left out once they would make the list too long, so that they cannot make it
 * fail. */
static bool is_listed(const struct program *program, const struct peer *peer, size_t *others_values)
{
    if (program->name.owner == peer->user || !program_is_visible(program, peer))
        return program->name.owner == peer->user;
    *others_values += 32 + 48 * (size_t)program->op->signature.field_count + (size_t)program->buffer_count;
    return *others_values <= WIRE_MAX_VALUES / 8;
}

int serve_op_list(struct request *request, const struct params *params, struct error *error)
{
    (void)params;
    uint8_t shown[WORKER_MAX_OPS];
    size_t count = 0, programs = 0, values = 0;
    for (int id = 0; id < WORKER_MAX_OPS; id++) {
        const struct op *op = registry_by_id(id);
        if (op && op == registry_by_name(op->name) && (request->peer->admin || op->is_public))
            shown[count++] = (uint8_t)id;
    }
    for (struct program *program = program_next(NULL); program; program = program_next(program))
        programs += is_listed(program, request->peer, &values);
    if (request_check_room(request, programs * 512, error))
        return -1;
    qsort(shown, count, sizeof *shown, built_in_first_by_name);
    msgpack_packer *packer = request_answer(request);
    msgpack_pack_array(packer, count + programs);
    for (size_t i = 0; i < count; i++)
        pack_op(packer, registry_by_id(shown[i]), registry_by_id(shown[i])->name, 0);
    values = 0;
    for (struct program *program = program_next(NULL); program; program = program_next(program))
        if (is_listed(program, request->peer, &values))
            pack_program(packer, program, request->peer->user);
    return 0;
}
