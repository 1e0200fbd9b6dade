/* The files of one command. Each is opened once, so several columns can be read even from a pipe. Main
 * thread. */
#ifndef CLIENT_CLI_INDEX_SOURCES_H
#define CLIENT_CLI_INDEX_SOURCES_H

#include "client/cli/transfer.h"

/* As transfer_read, of the file at `options->path`. The input must be closed before sources_close. */
enum cli_status sources_read(struct input *input, const struct input_options *options, struct error *error);
void sources_close(void);

#endif
