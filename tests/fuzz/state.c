/* Any bytes as a file in the state folder: a kept buffer, and a loaded op with and without a right checksum.
 * Whatever is accepted must be readable to its end. */
#undef NDEBUG
#include <assert.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/config.h"
#include "daemon/base/file.h"
#include "daemon/store/buffer_file.h"
#include "daemon/store/op_file.h"
#include "tests/fuzz/folder.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static char op_path[PATH_MAX];

static void put(const char *path, const char *first_line, const uint8_t *data, size_t size)
{
    FILE *file = fopen(path, "w");
    assert(file);
    fputs(first_line, file);
    fwrite(data, 1, size, file);
    fclose(file);
}

static void read_as_buffer(size_t size)
{
    struct buffer_file file = {0};
    struct error error;
    uint64_t count = 1;
    snprintf(file.path, sizeof file.path, "%s", op_path);
    if (buffer_file_open(&file, &error)) {
        assert(error.code == ERROR_BAD_ARGUMENT);
        return;
    }
    for (int i = 0; i < (int)file.shape.rank; i++)
        count *= file.shape.dims[i];
    uint64_t size_bytes = count * dtype_size(file.dtype);
    assert(size_bytes < size);
    char *content = malloc(size_bytes + 1);
    int status = buffer_file_read(&file, content, size_bytes);
    assert(status == 0);
    free(content);
    close(file.fd);
}

static void read_as_op(const uint8_t *data, size_t size)
{
    struct stored_op op = {.name = "a"};
    struct error error;
    if (op_file_read(&op, &error))
        return;
    size_t text_bytes = op.source_bytes + 1 + op.header_bytes;
    assert(text_bytes <= size && strlen(op.source) == op.source_bytes);
    assert(memmem(data, size, op.source, op.header_bytes ? text_bytes : op.source_bytes));
    assert(!strchr(op.file, '\n'));
    free(op.source);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!*op_path) {
        const char *folder = folder_make();
        snprintf(config.state_dir, sizeof config.state_dir, "%s", folder);
        snprintf(op_path, sizeof op_path, "%s/ops", folder);
        file_make_folders(op_path);
        snprintf(op_path, sizeof op_path, "%s/ops/a.op", folder);
    }
    put(op_path, "", data, size);
    read_as_buffer(size);
    read_as_op(data, size);

    char first_line[64];
    snprintf(first_line, sizeof first_line, "gpucommd op 1 %016" PRIx64 "\n",
             file_checksum((const char *)data, size));
    put(op_path, first_line, data, size);
    read_as_op(data, size);
    return 0;
}
