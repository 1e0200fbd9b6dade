/* Starts the compile helper, holds it to its time, and collects what it made. Any thread but the loop's. */
#include "daemon/ops/compile/compile.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>

#include "daemon/base/file.h"
#include "daemon/ops/compile/diagnose.h"
#include "daemon/ops/compile/helper.h"
#include "proto/include.h"

#define MESSAGES_BYTES 65536
#define LOOK_MS 20
#define GRACE_MS 100

struct child {
    pid_t pid;
    int unit_fd, image_fd, pipe_fds[2];
    size_t message_bytes;
    char messages[MESSAGES_BYTES];
};

static atomic_bool stopping;
static char **environment;

/* The first array is never freed, unlike those of setenv, which the loop calls after a fault. */
__attribute__((constructor)) static void keep_environment(void)
{
    environment = environ;
}

void compile_stop_all(void)
{
    stopping = true;
}

int compile_check_running(struct error *error)
{
    return stopping ? error_set(error, ERROR_STOPPING, "the daemon is stopping; try again when it is back")
                    : 0;
}

/* The cache's key does not cover a header that the compiler reads from the disk. */
static const char *usable_cache(const struct compile_request *request)
{
    const char *end = request->source + request->source_bytes + 1 + request->header_bytes;
    size_t length;
    for (const char *text = request->source; text < end; text = strchr(text, 0) + 1)
        for (const char *name = text; (name = include_find(name, &length));)
            if (*name == '/' || request->sees_working_folder)
                return "";
    return request->cache_dir;
}

/* posix_spawn copies no page tables, so the loop does not stall however much memory the daemon has mapped. */
static int spawn(const struct compile_request *request, struct child *child)
{
    char sm[16], memory[24];
    snprintf(sm, sizeof sm, "%d", request->sm);
    snprintf(memory, sizeof memory, "%" PRId64, request->memory_mib);
    const char *unit_path = request->sees_working_folder ? "-" : HELPER_FOLDER "0";
    const char *arguments[] = {"gpucommd", HELPER_FLAG, sm, memory, usable_cache(request), unit_path, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    int cause = ENOMEM;
    if (!posix_spawn_file_actions_adddup2(&actions, child->unit_fd, STDIN_FILENO) &&
        !posix_spawn_file_actions_adddup2(&actions, child->pipe_fds[1], STDOUT_FILENO) &&
        !posix_spawn_file_actions_adddup2(&actions, child->pipe_fds[1], STDERR_FILENO) &&
        !posix_spawn_file_actions_adddup2(&actions, child->image_fd, HELPER_IMAGE_FD) &&
        !posix_spawn_file_actions_addclosefrom_np(&actions, HELPER_IMAGE_FD + 1))
        cause = posix_spawn(&child->pid, "/proc/self/exe", &actions, &attributes, (char **)arguments,
                            environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    errno = cause;
    return cause ? -1 : 0;
}

static int start(const struct compile_request *request, struct child *child, struct error *error)
{
    char *unit = signature_wrap(request->signature, request->symbol, request->file, request->source,
                                request->source_bytes);
    int failed =
        !unit || (child->unit_fd = memfd_create("op-unit", MFD_CLOEXEC)) < 0 ||
        file_write_all(child->unit_fd, unit, strlen(unit)) ||
        file_write_all(child->unit_fd, request->source + request->source_bytes, 1 + request->header_bytes) ||
        pipe2(child->pipe_fds, O_CLOEXEC) || (child->image_fd = memfd_create("op-image", MFD_CLOEXEC)) < 0 ||
        spawn(request, child);
    if (failed)
        error_set(error, errno == ENOMEM ? ERROR_NO_MEMORY : ERROR_IO, "cannot start the compiler: %s",
                  strerror(errno));
    free(unit);
    if (child->pipe_fds[1] >= 0)
        close(child->pipe_fds[1]);
    return failed ? -1 : 0;
}

/* Keeps the start of what the child prints. True once it and all of its children have gone. */
static bool listen_to(struct child *child, int64_t timeout_ms, bool stoppable)
{
    uint64_t start_ns = uv_hrtime();
    while ((int64_t)((uv_hrtime() - start_ns) / 1000000) < timeout_ms && !(stoppable && stopping)) {
        char chunk[4096];
        if (poll(&(struct pollfd){child->pipe_fds[0], POLLIN, 0}, 1, LOOK_MS) <= 0)
            continue;
        ssize_t count = TEMP_FAILURE_RETRY(read(child->pipe_fds[0], chunk, sizeof chunk));
        if (count <= 0)
            return true;
        if (child->message_bytes + (size_t)count < sizeof child->messages) {
            memcpy(child->messages + child->message_bytes, chunk, (size_t)count);
            child->message_bytes += (size_t)count;
        }
    }
    return false;
}

static int finish(const struct compile_request *request, struct child *child, struct compile_result *result,
                  struct error *error)
{
    bool ended = listen_to(child, request->timeout_ms, true);
    if (!ended) {
        /* cc removes its temporary files on SIGTERM. */
        kill(-child->pid, SIGTERM);
        listen_to(child, GRACE_MS, false);
        kill(-child->pid, SIGKILL);
    }
    int wait_status;
    bool exited = TEMP_FAILURE_RETRY(waitpid(child->pid, &wait_status, 0)) > 0 && WIFEXITED(wait_status);
    int status = exited ? WEXITSTATUS(wait_status) : HELPER_CRASHED;
    bool made = status == HELPER_COMPILED || status == HELPER_CACHED;
    if (!made && compile_check_running(error))
        return -1;
    if (!made && !ended)
        return error_set(error, ERROR_COMPILE,
                         "%s: compiling took longer than compile_timeout_ms, which is %" PRId64,
                         request->file, request->timeout_ms);
    if (!made)
        return diagnose(request, status, child->messages, error);
    result->cached = status == HELPER_CACHED;
    result->image = file_read_all(child->image_fd, COMPILE_MAX_IMAGE_BYTES, &result->image_bytes);
    if (result->image)
        return 0;
    if (errno == EFBIG)
        return error_set(error, ERROR_COMPILE,
                         "%s: the compiled op is over %u MiB; pass large tables in a buffer", request->file,
                         COMPILE_MAX_IMAGE_BYTES >> 20);
    return error_set(error, ERROR_NO_MEMORY, "cannot read the compiled op: %s", strerror(errno));
}

int compile_op(const struct compile_request *request, struct compile_result *result, struct error *error)
{
    *result = (struct compile_result){0};
    struct child *child = calloc(1, sizeof *child);
    if (!child)
        return error_set(error, ERROR_NO_MEMORY, "no memory to compile an op");
    child->unit_fd = child->image_fd = child->pipe_fds[0] = child->pipe_fds[1] = -1;
    int failed = start(request, child, error) || finish(request, child, result, error);
    const int fds[] = {child->unit_fd, child->image_fd, child->pipe_fds[0]};
    for (size_t i = 0; i < sizeof fds / sizeof *fds; i++)
        if (fds[i] >= 0)
            close(fds[i]);
    free(child);
    return failed ? -1 : 0;
}
