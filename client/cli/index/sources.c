/* Keeps files open by their paths. Main thread. */
#include "client/cli/index/sources.h"

#include <stdlib.h>
#include <string.h>

static struct source {
    struct source *next;
    struct spool file;
    char path[];
} * sources;

enum cli_status sources_read(struct input *input, const struct input_options *options, struct error *error)
{
    struct source *source = sources;
    *error->text = '\0';
    while (source && strcmp(source->path, options->path) != 0)
        source = source->next;
    if (!source) {
        size_t size = strlen(options->path) + 1;
        if (!(source = malloc(sizeof *source + size)))
            return cli_fail(CLI_REFUSED, "out of memory");
        memcpy(source->path, options->path, size);
        source->next = sources;
        sources = source;
        if (transfer_open_file(&source->file, options->path))
            return CLI_USAGE;
    }
    struct spool file = source->file;
    file.borrowed = true;
    return transfer_read(input, file, options, error);
}

void sources_close(void)
{
    while (sources) {
        struct source *source = sources;
        sources = source->next;
        spool_close(&source->file);
        free(source);
    }
}
