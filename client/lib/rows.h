/* What the daemon asks of an upsert's rows. It sees one part at a time, so rows that go in several are
 * checked here first. Any thread. */
#ifndef CLIENT_LIB_ROWS_H
#define CLIENT_LIB_ROWS_H

#include "proto/dtype.h"
#include "proto/error.h"

/* Refuses a negative or repeated id. Ids that do not rise take a sorted copy. */
int rows_check_ids(const int64_t *ids, size_t count, struct error *error);
/* How many values come before the first that is not finite as a `stored`. Both dtypes are f32 or f16. */
size_t rows_count_finite(const void *values, size_t count, enum dtype dtype, enum dtype stored);

#endif
