/* Loaded ops in the state folder. Any thread, but one at a time.
 *
 * ops/NAME.op is text: a line with the format and a checksum of all that follows it, lines of `key value`, an
 * empty line, and the source. Any headers follow a NUL, as in compile_request. A reader skips keys that it
 * does not know. */
#include "daemon/store/op_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "daemon/base/config.h"
#include "daemon/base/file.h"
#include "daemon/ops/compile/compile.h"

#define SUFFIX ".op"
#define FIRST_LINE_BYTES 64
#define KEYS_BYTES 4096

struct place {
    char folder[PATH_MAX + 8], file[NAME_MAX + 1], path[PATH_MAX + NAME_MAX + 16];
};

static void locate(struct place *place, const char *name, const char *suffix)
{
    snprintf(place->folder, sizeof place->folder, "%s/ops", config.state_dir);
    snprintf(place->file, sizeof place->file, "%s%s", name, suffix);
    snprintf(place->path, sizeof place->path, "%s/ops/%s%s", config.state_dir, name, suffix);
}

static size_t first_line(char line[FIRST_LINE_BYTES], const char *rest, size_t rest_bytes)
{
    return (size_t)snprintf(line, FIRST_LINE_BYTES, "gpucommd op 1 %016" PRIx64 "\n",
                            file_checksum(rest, rest_bytes));
}

int op_file_write(const struct stored_op *op, struct error *error)
{
    struct place place;
    char line[FIRST_LINE_BYTES];
    locate(&place, op->name, SUFFIX);
    size_t text_bytes = op->source_bytes + (op->header_bytes ? 1 + op->header_bytes : 0);
    char *rest = malloc(KEYS_BYTES + text_bytes);
    if (!rest)
        return error_set(error, ERROR_NO_MEMORY, "no memory to save %s", op->name);
    size_t rest_bytes = (size_t)snprintf(
        rest, KEYS_BYTES, "public %d\nfaults %d\ndisabled %d\nsees_working_folder %d\nfile %s\n\n",
        op->public, op->faults, op->disabled, op->sees_working_folder, op->file);
    memcpy(rest + rest_bytes, op->source, text_bytes);
    rest_bytes += text_bytes;
    struct iovec parts[] = {{line, first_line(line, rest, rest_bytes)}, {rest, rest_bytes}};
    int failed = file_make_folders(place.folder) || file_replace(place.folder, place.file, parts, 2);
    if (failed)
        error_set(error, ERROR_IO, "cannot write %s: %s", place.path, strerror(errno));
    free(rest);
    return failed ? -1 : 0;
}

int op_file_remove(const char *name, struct error *error)
{
    struct place place;
    locate(&place, name, SUFFIX);
    if ((unlink(place.path) || file_sync_folder(place.folder)) && errno != ENOENT)
        return error_set(error, ERROR_IO, "cannot remove %s: %s", place.path, strerror(errno));
    return 0;
}

/* On success the source has been moved to the start of `text`. */
static bool decode(struct stored_op *op, char *text, size_t size_bytes)
{
    char expected[FIRST_LINE_BYTES], *rest = strchr(text, '\n');
    if (!rest)
        return false;
    rest++;
    if (strncmp(text, expected, first_line(expected, rest, (size_t)(text + size_bytes - rest))) != 0)
        return false;
    op->sees_working_folder = true;
    for (char *value; (value = strsep(&rest, "\n")) && *value;) {
        const char *key = strsep(&value, " ");
        if (!value)
            continue;
        if (strcmp(key, "public") == 0)
            op->public = strcmp(value, "1") == 0;
        else if (strcmp(key, "disabled") == 0)
            op->disabled = strcmp(value, "1") == 0;
        else if (strcmp(key, "sees_working_folder") == 0)
            op->sees_working_folder = strcmp(value, "1") == 0;
        else if (strcmp(key, "faults") == 0)
            op->faults = (int)strtol(value, NULL, 10);
        else if (strcmp(key, "file") == 0)
            snprintf(op->file, sizeof op->file, "%s", value);
    }
    if (!rest)
        return false;
    size_t rest_bytes = (size_t)(text + size_bytes - rest);
    op->source = memmove(text, rest, rest_bytes + 1);
    op->source_bytes = strlen(op->source);
    op->header_bytes = rest_bytes - MIN(rest_bytes, op->source_bytes + 1);
    return true;
}

int op_file_read(struct stored_op *op, struct error *error)
{
    struct place place;
    size_t size_bytes;
    locate(&place, op->name, SUFFIX);
    int fd = open(place.path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    char *text = fd < 0 ? NULL : file_read_all(fd, COMPILE_MAX_SOURCE_BYTES + KEYS_BYTES, &size_bytes);
    if (!text)
        error_set(error, ERROR_IO, "cannot read %s: %s", place.path, strerror(errno));
    if (fd >= 0)
        close(fd);
    if (!text)
        return -1;
    if (decode(op, text, size_bytes))
        return 0;
    free(text);
    return error_set(error, ERROR_IO, "%s is damaged", place.path);
}

int op_file_each(void (*visit)(const char *name), struct error *error)
{
    struct place place;
    struct dirent **files;
    locate(&place, "", "");
    int count = scandir(place.folder, &files, NULL, alphasort);
    if (count < 0)
        return errno == ENOENT
                   ? 0
                   : error_set(error, ERROR_IO, "cannot read %s: %s", place.folder, strerror(errno));
    for (int i = 0; i < count; i++) {
        char *name = files[i]->d_name, *suffix = strrchr(name, '.');
        if (suffix && strcmp(suffix, SUFFIX) == 0) {
            *suffix = 0;
            visit(name);
        } else if (suffix && strlen(suffix) == strlen(SUFFIX FILE_PARTIAL "XXXXXX") &&
                   strstr(suffix, SUFFIX FILE_PARTIAL) == suffix) {
            locate(&place, name, "");
            unlink(place.path);
        }
        free(files[i]);
    }
    free(files);
    return 0;
}
