/* Writes the values that replies are made of. Loop thread. */
#ifndef DAEMON_NET_PACK_H
#define DAEMON_NET_PACK_H

#include <msgpack.h>
#include <string.h>

#include "proto/dtype.h"
#include "proto/error.h"

static inline void pack_text(msgpack_packer *packer, const char *text)
{
    msgpack_pack_str_with_body(packer, text, strlen(text));
}

void pack_number(msgpack_packer *packer, struct number number);
void pack_shape(msgpack_packer *packer, const struct shape *shape);

/* Each packs a key and its value. */
void pack_key_text(msgpack_packer *packer, const char *key, const char *text);
void pack_key_uint(msgpack_packer *packer, const char *key, uint64_t value);
void pack_key_bool(msgpack_packer *packer, const char *key, bool value);
/* Two keys: dtype and shape. */
void pack_form(msgpack_packer *packer, enum dtype dtype, const struct shape *shape);
/* A key, and of its array all but the `size_bytes` of data, which the caller adds. */
void pack_key_array(msgpack_packer *packer, const char *key, size_t key_length, enum dtype dtype,
                    const struct shape *shape, size_t size_bytes);
/* The result of `run`, up to the value of its last key, `outputs`. */
void pack_run_start(msgpack_packer *packer, uint64_t job);

/* "CODE: text", or nil for ERROR_NONE. Whatever a client or a compiler put into the text, the result is valid
 * UTF-8 with no control character but the line feed. */
void pack_error(msgpack_packer *packer, enum error_code code, const char *text);
/* The same, NUL-terminated, cut to fit. Returns its length. */
size_t format_error(char *to, size_t size_bytes, enum error_code code, const char *text);

#endif
