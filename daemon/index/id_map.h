/* Finds a row by its id, in 16 to 24 bytes a row. Rows are numbered from 0 with no gaps. A zeroed map is
 * empty. One thread at a time. */
#ifndef DAEMON_INDEX_ID_MAP_H
#define DAEMON_INDEX_ID_MAP_H

#include <stdbool.h>
#include <stdint.h>

#include "kernels/ops/index/layout.h"

struct id_map {
    int64_t *ids;    /* by row */
    uint32_t *slots; /* 1 + a row, or 0; twice as many as there is room for rows */
    uint64_t room, salt;
    uint32_t rows;
};

/* False if there is no memory, with nothing changed. */
bool id_map_reserve(struct id_map *map, uint64_t rows);
/* INDEX_NO_ROW if it has none. */
uint32_t id_map_find(const struct id_map *map, int64_t id);
/* For a new id, and there is room. */
void id_map_append(struct id_map *map, int64_t id);
/* Removing takes two steps: forget the ids that go, and move the last rows into their places. */
void id_map_forget(struct id_map *map, uint32_t row);
void id_map_move(struct id_map *map, uint32_t to, uint32_t from);
void id_map_clear(struct id_map *map);

#endif
