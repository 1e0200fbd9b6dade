/* Finds the headers that an op's text names, alike for the client that sends them and for the daemon. Any
 * thread. */
#ifndef PROTO_INCLUDE_H
#define PROTO_INCLUDE_H

#include <stddef.h>

#define INCLUDE_MAX_HEADERS 64

/* The NAME of the first `#include "NAME"` in `text`, or NULL. One in a comment or under `#if 0` counts too.
 */
const char *include_find(const char *text, size_t *name_length);

#endif
