/* Users' files and scratch space. Main thread. */
#include "client/cli/file/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/waiting.h"
#include "proto/wire.h"

#define IN_MEMORY_BYTES (16u << 20)

static int system_error(struct error *error)
{
    return error_set(error, ERROR_IO, "%s", strerror(errno));
}

/* Not /tmp, which is often memory. */
static const char *scratch_folder(void)
{
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : "/var/tmp";
}

static int scratch_error(struct error *error)
{
    return error_set(error, ERROR_IO, "cannot use scratch space in %s: %s; set TMPDIR to a folder with room",
                     scratch_folder(), strerror(errno));
}

int spool_create(struct spool *spool, struct error *error)
{
    *spool = (struct spool){.descriptor = memfd_create("gpucomm", MFD_CLOEXEC), .in_memory = true};
    return spool->descriptor < 0 ? system_error(error) : 0;
}

static int move_to_disk(struct spool *spool, struct error *error)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/gpucomm-XXXXXX", scratch_folder());
    int descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor < 0)
        return scratch_error(error);
    unlink(path);
    for (off_t offset = 0; (uint64_t)offset < spool->size_bytes;) {
        if (sendfile(descriptor, spool->descriptor, &offset, spool->size_bytes - (uint64_t)offset) <= 0) {
            scratch_error(error);
            close(descriptor);
            return -1;
        }
    }
    close(spool->descriptor);
    spool->descriptor = descriptor;
    spool->in_memory = false;
    return 0;
}

int spool_write(struct spool *spool, uint64_t offset, const void *bytes, size_t length, struct error *error)
{
    if (cli_signal)
        return error_set(error, ERROR_CANCELLED, "interrupted");
    if (spool->in_memory && offset + length > IN_MEMORY_BYTES && move_to_disk(spool, error))
        return -1;
    for (size_t done = 0; done < length;) {
        ssize_t part =
            pwrite(spool->descriptor, (const char *)bytes + done, length - done, (off_t)(offset + done));
        if (part < 0)
            return scratch_error(error);
        done += (size_t)part;
    }
    if (offset + length > spool->size_bytes)
        spool->size_bytes = offset + length;
    return 0;
}

int spool_read(const struct spool *spool, uint64_t offset, void *bytes, size_t length, struct error *error)
{
    if (cli_signal)
        return error_set(error, ERROR_CANCELLED, "interrupted");
    for (size_t done = 0; done < length;) {
        ssize_t part = pread(spool->descriptor, (char *)bytes + done, length - done, (off_t)(offset + done));
        if (part < 0)
            return system_error(error);
        if (part == 0)
            return error_set(error, ERROR_IO, "it shrank while it was being read");
        done += (size_t)part;
    }
    return 0;
}

static int drain(struct spool *spool, int descriptor, struct error *error)
{
    char block[1 << 16];
    ssize_t length;
    if (spool_create(spool, error))
        return -1;
    while ((length = read(descriptor, block, sizeof block)) > 0) {
        if (spool_write(spool, spool->size_bytes, block, (size_t)length, error))
            return -1;
    }
    return length < 0 ? system_error(error) : 0;
}

int spool_open(struct spool *spool, const char *path, struct error *error)
{
    struct stat status;
    *spool = SPOOL_CLOSED;
    int descriptor = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return system_error(error);
    /* A file of /proc has no size, and a script may have read part of standard input. */
    if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0 &&
        lseek(descriptor, 0, SEEK_CUR) == 0) {
        *spool = (struct spool){.descriptor = descriptor, .size_bytes = (uint64_t)status.st_size};
        return 0;
    }
    int result = drain(spool, descriptor, error);
    close(descriptor);
    return result;
}

void spool_close(struct spool *spool)
{
    if (spool->descriptor >= 0 && !spool->borrowed)
        close(spool->descriptor);
    *spool = SPOOL_CLOSED;
}

int spool_read_text(const char *path, char **text, size_t *length, struct error *error)
{
    struct spool spool;
    int result = spool_open(&spool, path, error);
    *length = spool.size_bytes;
    if (!result && *length > WIRE_MAX_DATA_BYTES)
        result = error_set(error, ERROR_LIMIT, "it is too large to be an op's source or a program");
    if (!result && !(*text = calloc(*length + 1, 1)))
        result = error_set(error, ERROR_NO_MEMORY, "out of memory");
    if (!result)
        result = spool_read(&spool, 0, *text, *length, error);
    spool_close(&spool);
    return result;
}
