/* Reads the headers that lie beside an op's source. Main thread. */
#include "client/cli/headers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "client/cli/file/spool.h"
#include "client/cli/transfer.h"

/* Takes `name` and `path`, whatever comes of it. */
static enum cli_status add_header(struct headers *headers, char *name, char *path)
{
    struct error error;
    size_t length;
    struct header *header = &headers->files[headers->count];
    gpucomm_value *item = &headers->items[headers->count++];
    *header = (struct header){.name = name, .path = path};
    if (spool_read_text(path, &header->text, &length, &error))
        return transfer_fail_reading(path, &error);
    *item = gpucomm_bytes(name, header->text, length);
    return CLI_OK;
}

static enum cli_status consider(struct headers *headers, const char *includer, const char *start,
                                size_t length)
{
    char *name = strndup(start, length), *path;
    if (!name || asprintf(&path, "%.*s%s", (int)(basename(includer) - includer), includer, name) < 0) {
        free(name);
        return cli_fail(CLI_REFUSED, "out of memory");
    }
    const struct header *known = NULL;
    for (size_t i = 0; i < headers->count; i++)
        if (strcmp(headers->files[i].name, name) == 0)
            known = &headers->files[i];
    struct stat file, other;
    enum cli_status status = CLI_OK;
    bool exists = stat(path, &file) == 0 && S_ISREG(file.st_mode);
    if (exists && !known && headers->count < INCLUDE_MAX_HEADERS)
        return add_header(headers, name, path);
    if (exists && !known)
        status = cli_fail(CLI_USAGE, "%s: an op has at most %d headers", path, INCLUDE_MAX_HEADERS);
    else if (exists &&
             (stat(known->path, &other) || file.st_dev != other.st_dev || file.st_ino != other.st_ino))
        status = cli_fail(CLI_USAGE, "\"%s\" names both %s and %s; rename one", name, known->path, path);
    free(name);
    free(path);
    return status;
}

static enum cli_status scan(struct headers *headers, const char *path, const char *text)
{
    size_t length;
    enum cli_status status = CLI_OK;
    while (!status && (text = include_find(text, &length)))
        if (*text != '/')
            status = consider(headers, path, text, length);
    return status;
}

enum cli_status headers_read(struct headers *headers, const char *path, const char *text)
{
    enum cli_status status = scan(headers, path, text);
    for (size_t i = 0; !status && i < headers->count; i++)
        status = scan(headers, headers->files[i].path, headers->files[i].text);
    return status;
}

void headers_free(struct headers *headers)
{
    for (size_t i = 0; i < headers->count; i++) {
        free(headers->files[i].name);
        free(headers->files[i].path);
        free(headers->files[i].text);
    }
}
