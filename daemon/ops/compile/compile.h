/* Compiles an op's source in a child process, under limits and through a cache. Blocks; any thread but the
 * loop's. */
#ifndef DAEMON_OPS_COMPILE_COMPILE_H
#define DAEMON_OPS_COMPILE_COMPILE_H

#include "daemon/ops/signature/signature.h"

#define COMPILE_MAX_SOURCE_BYTES (1u << 20)
#define COMPILE_MAX_IMAGE_BYTES (4u << 20)
/* Of all of an op's functions together, on a card. The worker must be launched with room for this. */
#define COMPILE_MAX_STACK_BYTES 512

struct compile_request {
    const struct signature *signature; /* parsed from `source` */
    const char *symbol;                /* of the op_entry variable */
    const char *file;                  /* the name to show in errors */
    const char *source;                /* with a NUL behind it */
    size_t source_bytes;
    size_t header_bytes;      /* behind that NUL: the name and the text of each header, each with a NUL */
    bool sees_working_folder; /* for an #include that is not among the headers */
    int sm; /* 90 gives relocatable code for sm_90, a cubin or else PTX; 0 a shared object for this machine */
    int64_t timeout_ms, memory_mib;
    const char *cache_dir; /* empty: no cache */
};

struct compile_result {
    char *image; /* the caller frees it */
    size_t image_bytes;
    bool cached;
};

/* The first call of main(). In a child that compile_op started it does the child's work, and never returns.
 */
void compile_helper_main(int argc, char **argv);

/* Fails with COMPILE, "file:line: cause"; or with NO_MEMORY, IO or STOPPING. */
int compile_op(const struct compile_request *request, struct compile_result *result, struct error *error);

/* Makes every compile_op, running or yet to start, fail with STOPPING in a moment. Any thread. */
void compile_stop_all(void);
/* Fails with STOPPING after compile_stop_all. */
int compile_check_running(struct error *error);

#endif
