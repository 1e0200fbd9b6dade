/* Feeds libgpucomm's reply decoder, and checks that a result survives being copied and sent back. */
#include <stdlib.h>

#include "client/lib/codec.h"
#include "tests/lib/reference.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void encode(const gpucomm_value *value, struct bytes *output)
{
    gpucomm_value keyed = *value;
    struct frame frame = {0};
    keyed.key = "value";
    if (codec_encode(output, &(struct codec_request){.method = "echo", .params = &keyed, .count = 1}) ==
            GPUCOMM_OK &&
        (frame_scan(&frame, output->data, output->end) != FRAME_COMPLETE || frame.size_bytes != output->end))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct pool pool = {0};
    const gpucomm_value *result = reference_decode((const char *)data, size, &pool);
    if (result) {
        struct bytes first = {0}, second = {0};
        gpucomm_array array;
        gpucomm_value *copy = gpucomm_copy(result);
        encode(result, &first);
        pool_free(&pool);
        encode(copy, &second);
        if (first.end != second.end || (first.end && memcmp(first.data, second.data, first.end) != 0))
            abort();
        first.end = 0;
        if (gpucomm_to_array(copy, &array))
            encode(&(gpucomm_value){.type = GPUCOMM_ARRAY, .as.array = &array}, &first);
        gpucomm_to_int(copy, 0);
        bytes_free(&first);
        bytes_free(&second);
        free(copy);
    }
    pool_free(&pool);
    return 0;
}
