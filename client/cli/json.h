/* Prints results as JSON on standard output. JSON has no NaN or infinity, so they are null and 1e999.
 * Main thread. */
#ifndef CLIENT_CLI_JSON_H
#define CLIENT_CLI_JSON_H

#include "client/lib/gpucomm.h"
#include "proto/dtype.h"

/* One line, with arrays as nested lists. */
void json_print(const gpucomm_value *value);

/* Prints `count` of an array's elements, from element `first`, with the brackets and commas around them. An
 * empty array takes one call. */
void json_print_elements(enum dtype dtype, const struct shape *shape, uint64_t first, const void *elements,
                         size_t count);

#endif
