/* Reads the headers that lie beside an op's source, for op.load. Main thread. */
#ifndef CLIENT_CLI_HEADERS_H
#define CLIENT_CLI_HEADERS_H

#include "client/cli/message.h"
#include "client/lib/gpucomm.h"
#include "proto/include.h"

struct headers {
    size_t count;
    gpucomm_value items[INCLUDE_MAX_HEADERS]; /* each text, under its name in the #include */
    struct header {
        char *name, *path, *text;
    } files[INCLUDE_MAX_HEADERS];
};

/* Adds what `text`, from the file `path`, includes at any depth. A file that is not there is left for the
 * compiler, which alone knows whether it is needed. The caller frees the headers, even after a failure. */
enum cli_status headers_read(struct headers *headers, const char *path, const char *text);
void headers_free(struct headers *headers);

#endif
