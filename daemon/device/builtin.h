/* What the build embeds in the daemon: each file of kernels/ops/, and the worker's device code. */
#ifndef DAEMON_DEVICE_BUILTIN_H
#define DAEMON_DEVICE_BUILTIN_H

#include <stddef.h>

#include "kernels/tile.h"

/* Bytes aligned to 16, with a NUL behind them. An image is a relocatable fatbin, and empty without nvcc. */
struct embedded {
    const char *data;
    size_t size_bytes;
};

struct builtin {
    const char *name;
    const char *symbol; /* of the op_entry variable, in `image` and on the host */
    const op_entry *host_entry;
    struct embedded source, image;
};

/* `index` runs below builtin_count(). */
size_t builtin_count(void);
struct builtin builtin_get(size_t index);

/* kernels/worker.cu */
struct embedded builtin_worker_image(void);
/* The worker and all built-in ops, as machine code that is ready to load. */
struct embedded builtin_linked_image(void);

#endif
