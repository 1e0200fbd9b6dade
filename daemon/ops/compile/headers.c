/* Shows the compiler the headers that came with an op. Runs in the compile helper.
 *
 * Each becomes a file in memory, and each #include of one is given that file's path. No line moves, and the
 * compiler still decides what is included, and how often. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "daemon/base/file.h"
#include "daemon/ops/compile/helper.h"
#include "daemon/ops/signature/signature.h"
#include "proto/include.h"

static struct header {
    const char *name, *text;
    int fd;
} headers[INCLUDE_MAX_HEADERS];
static size_t header_count;

static const struct header *find_header(const char *name, size_t length)
{
    for (size_t i = 0; i < header_count; i++)
        if (text_is((struct text){name, length}, headers[i].name))
            return &headers[i];
    return NULL;
}

static void write_redirected(FILE *out, const char *text)
{
    size_t length;
    for (const char *name; (name = include_find(text, &length)); text = name + length) {
        const struct header *header = find_header(name, length);
        fwrite(text, 1, (size_t)(name - text) + (header ? 0 : length), out);
        if (header)
            fprintf(out, HELPER_FOLDER "%d", header->fd);
    }
    fputs(text, out);
}

/* The caller frees the result. `header` is NULL for the unit itself. */
static char *redirect(const struct header *header, const char *text)
{
    char *result = NULL;
    size_t size_bytes;
    FILE *out = open_memstream(&result, &size_bytes);
    if (!out)
        return NULL;
    if (header)
        source_write_place(out, header->name, 1);
    write_redirected(out, header ? source_start(text, strchr(text, 0)) : text);
    if (fclose(out) == 0)
        return result;
    free(result);
    return NULL;
}

char *headers_open(const char *input, size_t input_bytes)
{
    const char *end = input + input_bytes;
    for (const char *name = strchr(input, 0) + 1; name < end && header_count < INCLUDE_MAX_HEADERS;) {
        struct header *header = &headers[header_count++];
        *header = (struct header){name, strchr(name, 0) + 1, memfd_create("op-header", 0)};
        if (header->fd < 0 || header->text >= end)
            return NULL;
        name = strchr(header->text, 0) + 1;
    }
    for (size_t i = 0; i < header_count; i++) {
        char *text = redirect(&headers[i], headers[i].text);
        bool written = text && file_write_all(headers[i].fd, text, strlen(text)) == 0;
        free(text);
        if (!written)
            return NULL;
    }
    return redirect(NULL, input);
}

bool headers_have(const char *words)
{
    for (size_t i = 0; i < header_count; i++)
        if (strstr(headers[i].text, words))
            return true;
    return false;
}
