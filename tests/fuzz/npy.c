/* Fuzzes the .npy header parser: whatever it accepts is written again and must parse to the same array. */
#include <stdlib.h>

#include "proto/npy.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct npy_header header, again;
    struct error error;
    if (npy_parse_header(data, size, &header, &error))
        return 0;
    if (npy_check_size(&header, size, &error) == 0) {
        for (uint64_t i = 0; i < header.count; i++) {
            uint64_t element;
            if (!number_store(npy_load(&header, data + header.data_offset + i * header.element_bytes),
                              header.dtype, &element))
                abort();
        }
    }
    char written[NPY_WRITTEN_HEADER_BYTES];
    size_t length = npy_format_header(header.dtype, &header.shape, written);
    if (npy_parse_header(written, length, &again, &error) || !npy_plain(&again) ||
        again.dtype != header.dtype || !shape_equal(&again.shape, &header.shape) ||
        again.data_offset != length)
        abort();
    return 0;
}
