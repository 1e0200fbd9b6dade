/* What compile.c and its child process agree on, and the child's parts. The child has one thread.
 *
 * The child is `PROGRAM HELPER_FLAG SM MEMORY_MIB CACHE_DIR UNIT_PATH`. It reads the translation unit, a NUL
 * and the headers from descriptor 0, writes messages to 1 and 2 and the image to HELPER_IMAGE_FD, and exits
 * with an enum helper_status. */
#ifndef DAEMON_OPS_COMPILE_HELPER_H
#define DAEMON_OPS_COMPILE_HELPER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HELPER_FLAG "--compile-helper"
#define HELPER_IMAGE_FD 3
/* A compiler looks for `#include "x.h"` in the folder of UNIT_PATH, and this one has no such file. */
#define HELPER_FOLDER "/proc/self/fd/"

enum helper_status {
    HELPER_COMPILED,
    HELPER_CACHED = 64,
    HELPER_REJECTED, /* the messages are the compiler's */
    HELPER_REFUSED,  /* the message is a word to look for in the source, a space, and the cause */
    HELPER_UNABLE,   /* the message is why nothing can be compiled */
    HELPER_CRASHED
};

/* A compiler. `open` gives the path of the file that identifies it, or NULL after printing why there is none.
 */
struct compiler {
    const char *(*open)(void);
    enum helper_status (*compile)(const char *unit, const char *unit_path, int sm, int64_t memory_mib);
};

extern const struct compiler compiler_nvrtc, compiler_cc;

/* helper.c. Bounds this process's memory and files. */
void helper_limit(int64_t memory_mib);

/* headers.c. The unit in the child's input, made to find the headers there. The caller frees it. */
char *headers_open(const char *input, size_t input_bytes);
bool headers_have(const char *words);

/* inspect.c. Whether the op can share a module with the others; if not, it prints a HELPER_REFUSED message.
 * `report` is what `ptxas -v` printed. `ptx` is cut up in the process. */
bool inspect_device_code(char *ptx, const char *report);

/* cache.c. A failure is only a miss. cache_find's image is the caller's to free. */
#define CACHE_MAX_ENTRIES 256
#define CACHE_MAX_BYTES (64u << 20)
char *cache_find(const char *folder, const char *key, size_t *image_bytes);
void cache_store(const char *folder, const char *key, const char *image, size_t image_bytes);

#endif
