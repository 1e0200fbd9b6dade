/* Ids for rows that come without any. Main thread. */
#ifndef CLIENT_CLI_INDEX_NUMBERING_H
#define CLIENT_CLI_INDEX_NUMBERING_H

#include "client/cli/index/integers.h"

/* Numbers on from the index's count of rows, and refuses if one of those ids is taken. Until the connection
 * closes, other commands that would number rows of this index wait. */
enum cli_status numbering_choose(struct integers *ids, const char *index, uint64_t count);

#endif
