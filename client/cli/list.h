/* An array typed as an argument: 1,2,3 or 1,2;3,4 or [[1, 2], [3, 4]]. Any thread. */
#ifndef CLIENT_CLI_LIST_H
#define CLIENT_CLI_LIST_H

#include "proto/dtype.h"
#include "proto/error.h"

/* Whether the text is a list, rather than the name of a buffer. */
bool list_is_one(const char *text);

/* `elements` has room for strlen(text) of them. `rounded` says whether an integer had to be. */
int list_parse(const char *text, enum dtype dtype, void *elements, struct shape *shape, bool *rounded,
               struct error *error);

#endif
