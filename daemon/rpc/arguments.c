/* Decodes the arguments and options of jobs. Loop thread. */
#include "daemon/rpc/arguments.h"

#include "daemon/index/index.h"
#include "daemon/store/state.h"

static int find_argument(const struct op *op, const msgpack_object *key, struct error *error)
{
    struct text name;
    if (!object_text(key, &name))
        return error_set(error, ERROR_BAD_ARGUMENT, "an argument's name must be text, not %s",
                         object_kind(key));
    return signature_find_or_fail(&op->signature, name, error);
}

int arguments_sort(const struct op *op, const struct params *params, enum key key,
                   const msgpack_object **values, uint32_t *named, struct error *error)
{
    msgpack_object_map map;
    if (param_map(params, key, &map, error))
        return -1;
    for (uint32_t i = 0; i < map.size; i++) {
        if (map.ptr[i].val.type == MSGPACK_OBJECT_NIL)
            continue;
        int index = find_argument(op, &map.ptr[i].key, error);
        if (index < 0)
            return -1;
        if (values[index])
            return error_set(error, ERROR_BAD_ARGUMENT, "%s is given twice",
                             op->signature.fields[index].name);
        values[index] = &map.ptr[i].val;
        *named |= 1u << index;
    }
    return 0;
}

int arguments_read_scalar(const struct field *field, const msgpack_object *value, struct scalar *scalar,
                          struct error *error)
{
    struct text word = {0};
    *scalar = (struct scalar){0};
    if (!object_number(value, &scalar->number) && !object_text(value, &word))
        return error_set(error, ERROR_BAD_ARGUMENT, "%s must be one value, not %s", field->name,
                         object_kind(value));
    scalar->word = word.bytes;
    scalar->word_length = word.length;
    return 0;
}

static int read_array(struct prepared *prepared, int index, const struct peer *peer,
                      const msgpack_object *value, struct array *array, struct error *error)
{
    const struct field *field = &prepared->op->signature.fields[index];
    struct text name;
    if (object_text(value, &name)) {
        struct buffer *buffer =
            buffer_find(peer, name, field->kind == FIELD_IN ? BUFFER_READ : BUFFER_WRITE, error);
        if (buffer)
            prepared_give_buffer(prepared, index, buffer);
        return buffer ? 0 : -1;
    }
    if (field->kind == FIELD_OUT)
        return error_set(error, ERROR_BAD_ARGUMENT, "is an output, so it takes a buffer's name and not %s",
                         object_kind(value));
    if (prepared->is_lane && field->kind == FIELD_INOUT)
        return error_set(error, ERROR_BAD_ARGUMENT,
                         "each call changes it, so name a buffer for it or describe it in inputs");
    if (array_read(array, value, field_list_dtype(field, &prepared->binding), error))
        return -1;
    *(prepared->is_lane ? &prepared->constants : &prepared->inputs) |= 1u << index;
    prepared->binding.fields[index].dtype = array->dtype;
    prepared->binding.fields[index].shape = array->shape;
    return 0;
}

static int read_lane_input(struct prepared *prepared, int index, const msgpack_object *value,
                           struct error *error)
{
    enum field_kind kind = prepared->op->signature.fields[index].kind;
    struct bound_field *bound = &prepared->binding.fields[index];
    struct params form;
    if (kind != FIELD_IN && kind != FIELD_INOUT)
        return error_set(error, ERROR_BAD_ARGUMENT, "is not an input array, so it cannot be in inputs");
    return params_read(&form, value, KEY(DTYPE) | KEY(SHAPE), 0, error) ||
           param_form(&form, &bound->dtype, &bound->shape, &(uint64_t){0}, error);
}

static int read_index_name(struct prepared *prepared, const struct peer *peer, const msgpack_object *value,
                           struct error *error)
{
    struct text text;
    if (object_text(value, &text))
        return index_parse_name(&prepared->named, peer, text, error);
    return error_set(error, ERROR_BAD_ARGUMENT, "index must be an index's name, not %s", object_kind(value));
}

static int read_all(struct prepared *prepared, const struct peer *peer, const struct params *params,
                    struct array *arrays, struct error *error)
{
    const msgpack_object *values[SIGNATURE_MAX_FIELDS] = {0};
    uint32_t args = 0;
    if (arguments_sort(prepared->op, params, KEY_ARGS, values, &args, error) ||
        arguments_sort(prepared->op, params, KEY_INPUTS, values, &prepared->inputs, error))
        return -1;
    EACH_FIELD (i, args | prepared->inputs) {
        const struct field *field = &prepared->op->signature.fields[i];
        prepared->binding.fields[i].given = true;
        if (args >> i & 1 && field->is_name) {
            if (read_index_name(prepared, peer, values[i], error))
                return -1;
        } else if (args >> i & 1 && !field_is_array(field)) {
            if (arguments_read_scalar(field, values[i], &prepared->binding.fields[i].scalar, error))
                return -1;
        } else if (args >> i & 1 ? read_array(prepared, (int)i, peer, values[i], &arrays[i], error)
                                 : read_lane_input(prepared, (int)i, values[i], error)) {
            return error_prefix(error, field->name);
        }
    }
    return 0;
}

struct prepared *arguments_read(const struct peer *peer, const struct params *params, bool is_lane,
                                struct array *arrays, struct error *error)
{
    struct text name;
    struct op *op = param_text(params, KEY_OP, &name, error) ? NULL : program_find_op(peer, name, error);
    struct prepared *prepared = op ? prepared_make(op, peer, is_lane, error) : NULL;
    if (!prepared || !(read_all(prepared, peer, params, arrays, error) || prepared_bind(prepared, error)))
        return prepared;
    error_prefix(error, op->name);
    prepared_release(prepared);
    return NULL;
}

struct job *arguments_make_job(struct prepared *prepared, const struct array *arrays,
                               const struct job_options *options, const struct peer *peer,
                               struct error *error)
{
    struct job *job = state_check_job_id(error) ? NULL : job_make(prepared, options, peer, error);
    EACH_FIELD (i, !job ? 0 : prepared->is_lane ? prepared->constants : prepared->inputs) {
        char *to = job_inline_arrays(job) + prepared->offsets[i];
        uint64_t size_bytes = prepared->binding.fields[i].size_bytes;
        if (!size_bytes && !arrays[i].list)
            continue;
        if (array_store(&arrays[i], to, error)) {
            error_prefix(error, prepared->op->signature.fields[i].name);
            error_prefix(error, prepared->op->name);
            job_discard(job);
            return NULL;
        }
        memset(to + size_bytes, 0, ROUND_UP(size_bytes, 16) - size_bytes);
    }
    return job;
}

int arguments_read_options(struct job_options *options, const struct params *params, bool is_lane,
                           struct error *error)
{
    struct number number;
    const msgpack_object *rounds = params->values[KEY_ROUNDS];
    *options = (struct job_options){.rounds = 1, .priority = PRIORITY_NORMAL, .gated = is_lane};
    if (rounds && object_number(rounds, &number) && number_as_double(number) == -1)
        options->rounds = JOB_ENDLESS;
    else if (param_uint(params, KEY_ROUNDS, 1, JOB_MAX_NUMBER, &options->rounds, error))
        return error_set(error, ERROR_BAD_ARGUMENT,
                         "rounds must be a whole number from 1, or -1 for an endless job");
    return param_bool(params, KEY_LIVE, &options->live, error) ||
           param_bool(params, KEY_GATED, &options->gated, error) ||
           param_word(params, KEY_PRIORITY, job_priorities, &options->priority, error) ||
           param_uint(params, KEY_TIMEOUT_MS, 0, JOB_MAX_NUMBER, &options->timeout_ms, error);
}

int arguments_read_steering(struct job_flags *flags, const struct job *job, const struct params *params,
                            struct error *error)
{
    const msgpack_object *values[SIGNATURE_MAX_FIELDS] = {0};
    const struct signature *signature = &job->op->signature;
    if (arguments_sort(job->op, params, KEY_ARGS, values, &flags->steered, error))
        return -1;
    EACH_FIELD (i, flags->steered) {
        struct scalar scalar;
        if (signature->fields[i].kind != FIELD_STEER)
            return error_set(error, ERROR_BAD_ARGUMENT, "%s cannot be changed while the job runs",
                             signature->fields[i].name);
        if (arguments_read_scalar(&signature->fields[i], values[i], &scalar, error) ||
            signature_steer(signature, (int)i, job->dtypes[i], &scalar, &flags->values[i], error))
            return -1;
    }
    if (!flags->steered || job_has_ended(job) || !job->op->program)
        return 0;
    /* Each of its nodes has a say. */
    struct prepared *trial = prepared_again(job->prepared, job->op, flags->steered, flags->values, error);
    prepared_release(trial);
    return trial ? 0 : -1;
}
