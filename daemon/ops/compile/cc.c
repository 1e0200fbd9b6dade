/* Compiles an op for this machine, with the system's C compiler. Runs in the compile helper. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/base/file.h"
#include "daemon/ops/compile/helper.h"

/* What a card would refuse is refused here too, and CUDA's harmless words are let through. */
static const char preamble[] = "#define __shared__ _Pragma(\"GCC error \\\"an op has no __shared__ "
                               "variables; use op_shared(tile)\\\"\")\n"
                               "#define __syncthreads() _Pragma(\"GCC error \\\"__syncthreads would hang on "
                               "a card; use op_sync()\\\"\")\n"
                               "#define __global__ _Pragma(\"GCC error \\\"an op's file has no kernels; put "
                               "the code in an OP_STEP\\\"\")\n"
                               "#define __ldg(pointer) (*(pointer))\n"
                               "#define __device__\n"
                               "#define __forceinline__\n";

/* A card has these. An op that defines them for the CPU itself does not get them. */
static const char roots[] =
    "#include <math.h>\n#define rsqrtf(x) (1 / sqrtf(x))\n#define rsqrt(x) (1 / sqrt(x))\n";

static char path[PATH_MAX];

static bool defines_roots(const char *unit)
{
    return strstr(unit, "float rsqrt") || strstr(unit, "double rsqrt") || headers_have("float rsqrt") ||
           headers_have("double rsqrt");
}

static const char *open_cc(void)
{
    const char *folders = getenv("PATH");
    for (const char *folder = folders ? folders : "/usr/bin:/bin"; *folder;) {
        size_t length = strcspn(folder, ":");
        snprintf(path, sizeof path, "%.*s/cc", (int)length, folder);
        if (*folder == '/' && access(path, X_OK) == 0)
            return path;
        folder += length + (folder[length] == ':');
    }
    printf("loading ops on the cpu back end needs a C compiler named cc on the daemon's PATH; "
           "install gcc and libc6-dev");
    return NULL;
}

static void become_cc(const char *unit, const char *unit_path, int64_t memory_mib)
{
    char output[32];
    snprintf(output, sizeof output, HELPER_FOLDER "%d", HELPER_IMAGE_FD);
    int text = memfd_create("op", MFD_CLOEXEC);
    if (text >= 0 && file_write_all(text, preamble, strlen(preamble)) == 0 &&
        (defines_roots(unit) || file_write_all(text, roots, strlen(roots)) == 0) &&
        file_write_all(text, unit, strlen(unit)) == 0 && lseek(text, 0, SEEK_SET) == 0 &&
        dup2(text, STDIN_FILENO) >= 0 && setenv("LC_ALL", "C", 1) == 0) {
        helper_limit(memory_mib);
        /* The code is generated as the built-in ops' is. The warnings that are errors are errors on a card.
         */
        execl(path, path, "-std=c11", "-D_GNU_SOURCE", "-O3", "-fno-strict-aliasing", "-fno-math-errno",
              "-fPIC", "-fvisibility=hidden", "-Werror=implicit-function-declaration", "-Werror=implicit-int",
              "-Werror=incompatible-pointer-types", "-Werror=int-conversion", "-Werror=vla",
              "-Werror=discarded-qualifiers", "-Werror=frame-larger-than=65536", "-pipe", "-shared",
              "-Wl,-z,defs", "-Wl,-z,now", "-o", output, "-x", "c", unit_path, "-lm", (char *)NULL);
    }
    dprintf(STDOUT_FILENO, "cannot run %s: %s", path, strerror(errno));
    _exit(HELPER_UNABLE);
}

static enum helper_status compile_with_cc(const char *unit, const char *unit_path, int sm, int64_t memory_mib)
{
    (void)sm;
    int status;
    pid_t child = fork();
    if (child == 0)
        become_cc(unit, unit_path, memory_mib);
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) {
        printf("cannot run %s: %s", path, strerror(errno));
        return HELPER_UNABLE;
    }
    if (!WIFEXITED(status))
        return HELPER_CRASHED;
    if (WEXITSTATUS(status) == HELPER_UNABLE)
        return HELPER_UNABLE;
    return WEXITSTATUS(status) ? HELPER_REJECTED : HELPER_COMPILED;
}

const struct compiler compiler_cc = {open_cc, compile_with_cc};
