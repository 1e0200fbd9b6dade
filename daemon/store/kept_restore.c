/* Brings the kept buffers back, one at a time, before anyone is served. Loop thread, which it may block. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/config.h"
#include "daemon/base/log.h"
#include "daemon/base/stats.h"
#include "daemon/data/missing.h"
#include "daemon/store/folder.h"
#include "daemon/store/kept.h"
#include "daemon/store/stream.h"

struct filling {
    struct access access;
    struct stream stream;
    bool over;
};

static void end_filling(struct filling *filling)
{
    access_end(&filling->access);
    filling->over = true;
    loop_interrupt();
}

static void on_filled(struct stream *stream)
{
    end_filling(CONTAINER(stream, struct filling, stream));
}

static void begin_filling(struct access *access)
{
    struct stream *stream = &CONTAINER(access, struct filling, access)->stream;
    stream->address = access->use.buffer->block.address;
    stream_start(stream);
}

static void refuse_filling(struct access *access, const struct error *error)
{
    (void)error;
    end_filling(CONTAINER(access, struct filling, access));
}

static int fill(struct buffer *buffer, struct buffer_file *file, struct error *error)
{
    struct filling filling = {.access = {.begin = begin_filling, .refuse = refuse_filling},
                              .stream = {.file = file,
                                         .user = buffer->name.owner,
                                         .size_bytes = buffer_bytes(buffer),
                                         .up = true,
                                         .done = on_filled}};
    access_start(&filling.access, buffer, buffer->name.owner, true, false);
    while (!filling.over)
        uv_run(&loop, UV_RUN_ONCE);
    if (buffer->unmade)
        return error_set(error, ERROR_NO_MEMORY, "the card has no room for it");
    if (filling.stream.failure)
        return error_set(error, ERROR_IO, "%s", strerror(filling.stream.failure));
    if (!buffer_file_is_sound(file))
        return error_set(error, ERROR_BAD_ARGUMENT, "it does not match its checksum");
    return 0;
}

static int load(struct buffer *model, struct buffer_file *file, struct error *error)
{
    model->dtype = file->dtype;
    model->shape = file->shape;
    model->shared = file->shared;
    shape_count(&model->shape, &model->count);
    model->name.owner->limit_waived = true;
    struct buffer *buffer = buffer_create(model, NULL, NULL, error);
    if (buffer)
        buffer->references++;
    int failed = buffer ? fill(buffer, file, error) : -1;
    model->name.owner->limit_waived = false;
    if (!buffer)
        return -1;
    buffer->unsaved = false;
    buffer->kept.owns_file = true;
    if (failed)
        buffer_take_name(buffer);
    buffer_release(buffer);
    while (failed && offload_count()) /* the next buffer may need its memory */
        uv_run(&loop, UV_RUN_ONCE);
    return failed;
}

static void report_missing(const struct buffer *model, struct buffer_file *file, const struct error *error)
{
    struct log_subject subject = {.user = model->name.owner->name, .buffer = model->name.text};
    enum missing_cause cause = error->code == ERROR_BAD_ARGUMENT ? MISSING_DAMAGED
                               : error->code == ERROR_IO         ? MISSING_UNREADABLE
                                                                 : MISSING_NO_ROOM;
    missing_add(&model->name, model->shared && cause != MISSING_DAMAGED, cause);
    if (cause != MISSING_DAMAGED)
        log_write(LOG_ERR, &subject, "cannot restore %s, which stays as it is: %s", file->path, error->text);
    else if (buffer_file_set_aside(file, "damaged"))
        log_write(LOG_ERR, &subject, "%s is damaged (%s), and cannot be set aside: %s", file->path,
                  error->text, strerror(errno));
    else
        log_write(LOG_ERR, &subject, "%s is damaged (%s), and has been set aside as %s", file->path,
                  error->text, file->other_path);
}

static void restore(const struct name *name, const char *path)
{
    (void)path;
    struct buffer model = {.name = *name, .keep = true};
    struct buffer_file file;
    struct error error;
    buffer_file_locate(&file, name->owner->uid, name->text);
    int failed = buffer_file_open(&file, &error);
    if (!failed) {
        failed = load(&model, &file, &error);
        close(file.fd);
    }
    if (failed)
        report_missing(&model, &file, &error);
}

void kept_restore(void)
{
    folder_visit(BUFFER_FILE_FOLDER, BUFFER_FILE_SUFFIX, restore);
    if (stats.gauges.buffers)
        log_write(LOG_INFO, NULL, "kept buffers restored: %zu", (size_t)stats.gauges.buffers);
}
