/* Bytes that can be read at any offset: a user's file, or scratch space that moves from memory to an unnamed
 * file in $TMPDIR (by default /var/tmp) as it grows. Main thread. */
#ifndef CLIENT_CLI_FILE_SPOOL_H
#define CLIENT_CLI_FILE_SPOOL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/error.h"

struct spool {
    int descriptor;
    bool in_memory;
    bool borrowed; /* a copy of a spool that outlives it, which closing leaves open */
    uint64_t size_bytes;
};

#define SPOOL_CLOSED ((struct spool){.descriptor = -1})

/* Call spool_close even if one of these fails. "-" is standard input; a pipe is read to its end at once. */
int spool_open(struct spool *spool, const char *path, struct error *error);
int spool_create(struct spool *spool, struct error *error);
void spool_close(struct spool *spool);

/* Both fail once the user has interrupted the program, which ends every long loop over a file. */
int spool_read(const struct spool *spool, uint64_t offset, void *bytes, size_t length, struct error *error);
int spool_write(struct spool *spool, uint64_t offset, const void *bytes, size_t length, struct error *error);

/* All of an op's source, a header or a program, with a NUL behind it. The caller frees it, even after a
 * failure. */
int spool_read_text(const char *path, char **text, size_t *length, struct error *error);

#endif
