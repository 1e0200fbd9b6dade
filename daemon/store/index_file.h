/* Kept indexes, each an SQLite database at indexes/UID/NAME.db. */
#ifndef DAEMON_STORE_INDEX_FILE_H
#define DAEMON_STORE_INDEX_FILE_H

#include "daemon/index/index.h"

extern const struct index_files index_file_functions;

/* Lists them all, and starts their loads. Loop thread, which it blocks. */
void index_restore_all(void);

#endif
