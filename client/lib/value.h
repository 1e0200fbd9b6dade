/* What the library's other files need of values and arrays. Any thread. */
#ifndef CLIENT_LIB_VALUE_H
#define CLIENT_LIB_VALUE_H

#include <string.h>

#include "client/lib/gpucomm.h"

/* Keys are a few bytes long, so a call to strcmp would cost more than the comparison. */
static inline bool value_same_key(const char *key, const char *wanted)
{
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; i++) {
        if (key[i] != wanted[i])
            return false;
        if (!wanted[i])
            return true;
    }
    return strcmp(key, wanted) == 0;
}

/* False unless the dtype, rank and number of elements are within the protocol's bounds. */
bool value_array_bytes(const gpucomm_array *array, uint64_t *bytes);
/* Reads a map's `dtype` and `shape`, and nothing else of it. */
bool value_array_form(const gpucomm_value *map, gpucomm_array *array);
/* A list of the array's dimensions, which are put in `dims`. The array must be within bounds. */
gpucomm_value value_shape(const gpucomm_array *array, gpucomm_value dims[GPUCOMM_MAX_RANK]);
/* False unless the map has this key, with an integer that is not negative. */
bool value_natural(const gpucomm_value *map, const char *key, uint64_t *natural);

#endif
