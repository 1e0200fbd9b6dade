/* Serves op.load and op.unload. Loop thread. */
#include <stdio.h>
#include <stdlib.h>

#include "daemon/rpc/method.h"
#include "daemon/store/op_load.h"
#include "proto/escape.h"
#include "proto/include.h"

static int read_name(const struct request *request, const struct params *params, struct stored_op *stored,
                     struct error *error)
{
    if (!request->peer->admin)
        return error_set(error, ERROR_DENIED, "only administrators may load and unload ops");
    return param_name(params, KEY_NAME, stored->name, error);
}

static bool is_builtin(const char *name)
{
    const struct op *op = registry_by_name(name);
    return op && op->builtin;
}

static int read_file_name(const struct params *params, struct stored_op *stored, struct error *error)
{
    struct text file = {0};
    if (param_text(params, KEY_FILE, &file, error))
        return -1;
    bool plain = file.length <= OP_MAX_FILE_NAME;
    for (size_t i = 0; plain && i < file.length; i++)
        plain = (unsigned char)file.bytes[i] >= ' ';
    if (!plain)
        return error_set(error, ERROR_BAD_ARGUMENT, "file has at most %d bytes, and no control characters",
                         OP_MAX_FILE_NAME);
    if (file.length)
        memcpy(stored->file, file.bytes, file.length);
    else
        snprintf(stored->file, sizeof stored->file, "%s.cu", stored->name);
    return 0;
}

static int read_check(const struct params *params, int *sm, struct error *error)
{
    struct text card_name = {0};
    char name[sizeof "sm_1000"] = "";
    if (param_text(params, KEY_CHECK, &card_name, error))
        return -1;
    if (!params->values[KEY_CHECK])
        return 0;
    if (card_name.length < sizeof name)
        text_copy(name, card_name);
    if (strncmp(name, "sm_", 3) == 0 && 3 + strspn(name + 3, "0123456789") == card_name.length)
        *sm = (int)strtol(name + 3, NULL, 10);
    if (*sm < 75)
        return error_set(error, ERROR_BAD_ARGUMENT,
                         "check names a card from sm_75 on, such as sm_90, not '%.*s'",
                         TEXT_SHOWN(card_name));
    return 0;
}

/* Gives `stored` a copy of the source and the headers. */
static int read_texts(const struct params *params, struct stored_op *stored, struct error *error)
{
    struct text texts[1 + 2 * INCLUDE_MAX_HEADERS] = {0};
    msgpack_object_map headers = {0};
    if (param_text(params, KEY_SOURCE, texts, error) || param_map(params, KEY_HEADERS, &headers, error))
        return -1;
    if (headers.size > INCLUDE_MAX_HEADERS)
        return error_set(error, ERROR_LIMIT, "an op has at most %d headers", INCLUDE_MAX_HEADERS);
    stored->source_bytes = texts[0].length;
    for (size_t i = 0; i < headers.size; i++) {
        struct text *name = &texts[1 + 2 * i], *text = name + 1;
        if (!object_text(&headers.ptr[i].key, name) || !object_text(&headers.ptr[i].val, text) ||
            !name->length || memchr(name->bytes, 0, name->length))
            return error_set(error, ERROR_BAD_ARGUMENT, "headers maps each header's name to its text");
        if (text->length && memchr(text->bytes, 0, text->length))
            return error_set(error, ERROR_COMPILE, "%.*s has a NUL byte; save the file as UTF-8, not UTF-16",
                             TEXT_SHOWN(*name));
        stored->header_bytes += name->length + 1 + text->length + 1;
    }
    size_t size_bytes = stored->source_bytes + stored->header_bytes;
    if (size_bytes > COMPILE_MAX_SOURCE_BYTES)
        return error_set(error, ERROR_LIMIT,
                         "source%s has %zu bytes, and may have %u; pass large tables in a buffer",
                         headers.size ? " with headers" : "", size_bytes, COMPILE_MAX_SOURCE_BYTES);
    char *at = stored->source = malloc(size_bytes + 1);
    if (!at)
        return error_set(error, ERROR_NO_MEMORY, "the daemon has no memory for op %s", stored->name);
    for (size_t i = 0; i < 1 + 2 * headers.size; at += texts[i++].length + 1)
        text_copy(at, texts[i]);
    return 0;
}

static int answer_load(struct request *request, void *result, struct error *error)
{
    (void)error;
    const struct op_outcome *outcome = result;
    char warnings[SIGNATURE_MAX_STEPS][ERROR_TEXT_BYTES];
    size_t count = 0;
    for (int step = 0; step < outcome->signature->step_count; step++)
        count += signature_warn_of_step(outcome->signature, step, outcome->stored->file, warnings[count],
                                        sizeof warnings[count]);
    msgpack_packer *packer = request_answer(request);
    msgpack_pack_map(packer, count ? 2 : 1);
    pack_text(packer, "ops");
    msgpack_pack_array(packer, outcome->is_callable);
    if (outcome->is_callable)
        pack_text(packer, outcome->stored->name);
    if (count) {
        pack_text(packer, "warnings");
        msgpack_pack_array(packer, count);
    }
    for (size_t i = 0; i < count; i++) {
        char clean[ERROR_TEXT_BYTES];
        escape_text(clean, sizeof clean, warnings[i], false);
        pack_text(packer, clean);
    }
    return 0;
}

int serve_op_load(struct request *request, const struct params *params, struct error *error)
{
    struct stored_op stored = {0};
    int check_sm = 0;
    if (read_name(request, params, &stored, error) || param_bool(params, KEY_PUBLIC, &stored.public, error) ||
        read_file_name(params, &stored, error) || read_check(params, &check_sm, error))
        return -1;
    if (is_builtin(stored.name))
        return error_set(error, ERROR_EXISTS, "%s is a built-in op; load yours under another name",
                         stored.name);
    if (read_texts(params, &stored, error))
        return -1;
    return op_load(
        &stored, check_sm, request->peer->user,
        request_keep(request, sizeof stored + stored.source_bytes + stored.header_bytes, answer_load), error);
}

int serve_op_unload(struct request *request, const struct params *params, struct error *error)
{
    struct stored_op stored = {0};
    if (read_name(request, params, &stored, error))
        return -1;
    if (is_builtin(stored.name))
        return error_set(error, ERROR_DENIED, "%s is a built-in op, and cannot be unloaded", stored.name);
    return op_load(&stored, 0, request->peer->user, request_keep(request, sizeof stored, NULL), error);
}
