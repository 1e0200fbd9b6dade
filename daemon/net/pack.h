/* Writes the values that replies are made of. Loop thread. */
#ifndef DAEMON_NET_PACK_H
#define DAEMON_NET_PACK_H

#include <msgpack.h>

#include "proto/dtype.h"
#include "proto/error.h"

void pack_text(msgpack_packer *packer, const char *text);
void pack_number(msgpack_packer *packer, struct number number);
void pack_shape(msgpack_packer *packer, const struct shape *shape);

/* Each packs a key and its value. */
void pack_key_text(msgpack_packer *packer, const char *key, const char *text);
void pack_key_uint(msgpack_packer *packer, const char *key, uint64_t value);
void pack_key_bool(msgpack_packer *packer, const char *key, bool value);
/* Two keys: dtype and shape. */
void pack_form(msgpack_packer *packer, enum dtype dtype, const struct shape *shape);

/* "CODE: text", or nil for ERROR_NONE. Whatever a client or a compiler put into the text, the result is valid
 * UTF-8 with no control character but the line feed. */
void pack_error(msgpack_packer *packer, enum error_code code, const char *text);
/* The same, NUL-terminated, cut to fit. Returns its length. */
size_t format_error(char *to, size_t size_bytes, enum error_code code, const char *text);

#endif
