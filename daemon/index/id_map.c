/* A hash table with linear probing, at most half full. */
#include "daemon/index/id_map.h"

#include <bsd/stdlib.h>

static uint64_t home_of(const struct id_map *map, int64_t id)
{
    return INDEX_HASH(id, map->salt) & (2 * map->room - 1);
}

static uint64_t next_of(const struct id_map *map, uint64_t slot)
{
    return (slot + 1) & (2 * map->room - 1);
}

/* The slot that has the id, or else the free one where it belongs. */
static uint64_t slot_of(const struct id_map *map, int64_t id)
{
    uint64_t slot = home_of(map, id);
    while (map->slots[slot] && map->ids[map->slots[slot] - 1] != id)
        slot = next_of(map, slot);
    return slot;
}

bool id_map_reserve(struct id_map *map, uint64_t rows)
{
    uint64_t room = 16;
    if (rows <= map->room)
        return true;
    while (room < rows)
        room *= 2;
    uint32_t *slots = calloc(2 * room, sizeof *slots), count = map->rows;
    int64_t *ids = slots ? realloc(map->ids, room * sizeof *ids) : NULL;
    if (!ids) {
        free(slots);
        return false;
    }
    free(map->slots);
    *map = (struct id_map){ids, slots, room, (uint64_t)arc4random() << 32 | arc4random(), 0};
    while (map->rows < count)
        id_map_append(map, ids[map->rows]);
    return true;
}

uint32_t id_map_find(const struct id_map *map, int64_t id)
{
    return map->room ? map->slots[slot_of(map, id)] - 1 : INDEX_NO_ROW;
}

void id_map_append(struct id_map *map, int64_t id)
{
    map->ids[map->rows] = id;
    map->slots[slot_of(map, id)] = ++map->rows;
}

void id_map_forget(struct id_map *map, uint32_t row)
{
    uint64_t gap = slot_of(map, map->ids[row]), mask = 2 * map->room - 1;
    /* An entry further on moves back if the gap lies on its way from home. */
    for (uint64_t slot = next_of(map, gap); map->slots[slot]; slot = next_of(map, slot)) {
        if (((slot - home_of(map, map->ids[map->slots[slot] - 1])) & mask) >= ((slot - gap) & mask)) {
            map->slots[gap] = map->slots[slot];
            gap = slot;
        }
    }
    map->slots[gap] = 0;
    map->rows--;
}

void id_map_move(struct id_map *map, uint32_t to, uint32_t from)
{
    map->slots[slot_of(map, map->ids[from])] = to + 1;
    map->ids[to] = map->ids[from];
}

void id_map_clear(struct id_map *map)
{
    free(map->ids);
    free(map->slots);
    *map = (struct id_map){0};
}
