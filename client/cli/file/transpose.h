/* Puts a column-major array in row-major order, in fixed memory. Main thread. */
#ifndef CLIENT_CLI_FILE_TRANSPOSE_H
#define CLIENT_CLI_FILE_TRANSPOSE_H

#include "client/cli/file/spool.h"
#include "proto/npy.h"

/* Writes the elements of the .npy file `from`, each unchanged, to `to` from its start. */
int transpose_file(const struct spool *from, const struct npy_header *header, struct spool *to,
                   struct error *error);

#endif
