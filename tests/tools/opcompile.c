/* `opcompile SM CACHE_DIR TIMEOUT_MS MEMORY_MIB FILE IMAGE` runs the daemon's op compiler alone, so that the
 * tests reach NVRTC on a machine with no card. It prints "compiled", "cached" or the error. In FILE, headers
 * may follow a NUL as in compile_request. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "daemon/base/file.h"
#include "daemon/ops/compile/compile.h"

int main(int argc, char **argv)
{
    static struct signature signature;
    static struct compile_request request = {.signature = &signature, .symbol = "op_under_test"};
    static struct compile_result result;
    struct error error;
    compile_helper_main(argc, argv);
    if (argc != 7)
        return 2;
    request.sm = (int)strtol(argv[1], NULL, 10);
    request.cache_dir = argv[2];
    request.timeout_ms = strtol(argv[3], NULL, 10);
    request.memory_mib = strtol(argv[4], NULL, 10);
    request.file = argv[5];
    int source = open(request.file, O_RDONLY | O_CLOEXEC);
    if (source < 0 ||
        !(request.source = file_read_all(source, COMPILE_MAX_SOURCE_BYTES, &request.source_bytes)))
        return 2;
    size_t source_bytes = strlen(request.source);
    request.header_bytes = request.source_bytes - MIN(request.source_bytes, source_bytes + 1);
    request.source_bytes = source_bytes;
    if (signature_parse(&signature, request.file, request.source, request.source_bytes, &error) ||
        compile_op(&request, &result, &error)) {
        printf("%s: %s", error_name(error.code), error.text);
        return 1;
    }
    fputs(result.cached ? "cached" : "compiled", stdout);
    int image = open(argv[6], O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return image < 0 || file_write_all(image, result.image, result.image_bytes) ? 2 : 0;
}
