/* The child process that compiles one op, or finds it in the cache. It is the daemon's own program, run
 * again. */
#include "daemon/ops/compile/helper.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/base/file.h"
#include "daemon/ops/compile/compile.h"

#define MAX_FILE_BYTES (64u << 20)

static void lower_limit(int resource, rlim_t value)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) == 0 && value < limit.rlim_cur)
        setrlimit(resource, &(struct rlimit){value, value});
}

void helper_limit(int64_t memory_mib)
{
    lower_limit(RLIMIT_DATA, (rlim_t)memory_mib << 20);
    lower_limit(RLIMIT_FSIZE, MAX_FILE_BYTES);
    lower_limit(RLIMIT_CORE, 0);
}

/* The helper leads a process group, which holds the compiler's own children. */
static void end_group(int number)
{
    signal(number, SIG_DFL);
    kill(-getpid(), number);
}

/* Everything that the image depends on. This program's own file stands for the options and the checks. A key
 * is one string, so the input loses its NULs. */
static char *make_key(const char *compiler_path, int sm, char *input, size_t input_bytes)
{
    for (char *nul = input; (nul = memchr(nul, 0, (size_t)(input + input_bytes - nul)));)
        *nul = '\f';
    struct stat compiler, self;
    char *key;
    if (stat(compiler_path, &compiler) || stat("/proc/self/exe", &self) ||
        asprintf(&key, "%s %jd %jd.%ld\n%jd %jd.%ld\nsm_%d\n%s", compiler_path, (intmax_t)compiler.st_size,
                 (intmax_t)compiler.st_mtim.tv_sec, compiler.st_mtim.tv_nsec, (intmax_t)self.st_size,
                 (intmax_t)self.st_mtim.tv_sec, self.st_mtim.tv_nsec, sm, input) < 0)
        return NULL;
    return key;
}

static enum helper_status produce(const struct compiler *compiler, const char *unit, const char *unit_path,
                                  const char *key, int sm, int64_t memory_mib, const char *cache_dir)
{
    size_t image_bytes;
    enum helper_status status;
    char *image = key ? cache_find(cache_dir, key, &image_bytes) : NULL;
    if (image) {
        status = file_write_all(HELPER_IMAGE_FD, image, image_bytes) ? HELPER_CRASHED : HELPER_CACHED;
    } else {
        status = compiler->compile(unit, unit_path, sm, memory_mib);
        if (status == HELPER_COMPILED && key &&
            (image = file_read_all(HELPER_IMAGE_FD, COMPILE_MAX_IMAGE_BYTES, &image_bytes)))
            cache_store(cache_dir, key, image, image_bytes);
    }
    free(image);
    return status;
}

void compile_helper_main(int argc, char **argv)
{
    if (argc != 6 || strcmp(argv[1], HELPER_FLAG) != 0)
        return;
    signal(SIGTERM, end_group);
    prctl(PR_SET_PDEATHSIG, SIGTERM);

    int sm = (int)strtol(argv[2], NULL, 10);
    const struct compiler *compiler = sm ? &compiler_nvrtc : &compiler_cc;
    const char *compiler_path = compiler->open();
    size_t input_bytes;
    char *input = file_read_all(STDIN_FILENO, MAX_FILE_BYTES, &input_bytes);
    char *unit = input ? headers_open(input, input_bytes) : NULL;
    enum helper_status status = compiler_path ? HELPER_CRASHED : HELPER_UNABLE;
    if (compiler_path && unit) {
        char *key = *argv[4] ? make_key(compiler_path, sm, input, input_bytes) : NULL;
        status = produce(compiler, unit, argv[5], key, sm, strtoll(argv[3], NULL, 10), argv[4]);
    }
    fflush(stdout);
    _exit((int)status);
}
