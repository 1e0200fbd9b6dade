/* Grows and shrinks an index's device memory. Rows never move for that, so it takes no room beyond the new
 * slab. Loop thread. */
#include <stdlib.h>

#include "daemon/index/internal.h"

/* A new slab adds at least this share of what there is, unless that is more than so many bytes. */
#define SPARE_SHARE 8
#define MOST_SPARE_BYTES MIB(64)

static uint32_t blocks_in(const struct index *index, const struct allocation *slab)
{
    return slab ? (uint32_t)(slab->size_bytes / INDEX_BLOCK_BYTES(&index->store)) : 0;
}

static uint32_t spare_blocks(const struct index *index, uint32_t blocks)
{
    return (uint32_t)MIN(blocks / SPARE_SHARE, MOST_SPARE_BYTES / INDEX_BLOCK_BYTES(&index->store));
}

uint64_t index_device_bytes(const struct index *index)
{
    return (uint64_t)index->room.blocks * INDEX_BLOCK_BYTES(&index->store) +
           (index->room.head ? index->room.head->size_bytes : 0);
}

/* Spare blocks are left out if they are past the owner's limit. */
static struct allocation *make_slab(struct index *index, uint32_t blocks, struct error *error)
{
    struct index_room *room = &index->room;
    struct user *owner = index->name.owner;
    uint64_t block_bytes = INDEX_BLOCK_BYTES(&index->store),
             roomy_bytes = MAX(blocks, spare_blocks(index, room->blocks)) * block_bytes;
    bool fits = owner->device_bytes + roomy_bytes + MIB(1) <= user_device_limit();
    struct allocation **slabs = (struct allocation **)reallocarray((void *)room->slabs, room->slab_count + 1,
                                                                   sizeof(struct allocation *));
    if (!slabs) {
        text_no_memory(error, "these rows");
        return NULL;
    }
    room->slabs = slabs;
    return allocation_make(owner, fits ? roomy_bytes : blocks * block_bytes, 0, error);
}

static struct allocation *make_head(struct index *index, const struct room_change *change,
                                    struct error *error)
{
    const struct index_room *room = &index->room;
    const float *centre = change->recentres ? change->centre : room->centre;
    uint64_t centre_bytes = index->store.pitch * sizeof *centre;
    uint64_t size_bytes = centre_bytes + (room->blocks + blocks_in(index, change->slab)) * sizeof(uint64_t);
    struct allocation *head = allocation_make(index->name.owner, size_bytes, size_bytes, error);
    if (!head)
        return NULL;
    memset(head->data, 0, centre_bytes);
    if (centre)
        memcpy(head->data, centre, index->store.dims * sizeof *centre);
    uint64_t *table = (uint64_t *)(void *)(head->data + centre_bytes);
    for (uint32_t i = 0; i <= room->slab_count; i++) {
        const struct allocation *slab = i < room->slab_count ? room->slabs[i] : change->slab;
        for (uint64_t block = 0, blocks = blocks_in(index, slab); block < blocks; block++)
            *table++ = slab->block.address + block * INDEX_BLOCK_BYTES(&index->store);
    }
    return head;
}

static int place(struct allocation *allocation, void (*again)(void *), void *context, struct error *error)
{
    if (!allocation)
        return -1;
    if (!allocation_place(allocation, true, again, context))
        return 0;
    if (allocation->block.address)
        return allocation_fill(allocation, again, context);
    heap_explain(&allocation->block, "these rows", error);
    return -1;
}

static int prepare_blocks(struct index *index, struct room_change *change, uint32_t blocks,
                          void (*again)(void *), void *context, struct error *error)
{
    if (blocks > index->room.blocks) {
        if (!change->slab)
            change->slab = make_slab(index, blocks - index->room.blocks, error);
        int status = place(change->slab, again, context, error);
        if (status != 1)
            return status;
    }
    if (!change->slab && !change->recentres)
        return 1;
    if (!change->head)
        change->head = make_head(index, change, error);
    return place(change->head, again, context, error);
}

/* The owner's limit only stops growth. A load brings back what they had, and a new head replaces the old. */
int room_prepare(struct index *index, struct room_change *change, uint32_t rows, void (*again)(void *),
                 void *context, struct error *error)
{
    struct user *owner = index->name.owner;
    uint32_t blocks = howmany(rows, INDEX_BLOCK_ROWS);
    owner->limit_waived = index->is_loading || blocks <= index->room.blocks;
    int status = prepare_blocks(index, change, blocks, again, context, error);
    owner->limit_waived = false;
    return status;
}

void room_adopt(struct index *index, struct room_change *change)
{
    struct index_room *room = &index->room;
    if (change->slab)
        room->slabs[room->slab_count++] = change->slab;
    room->blocks += blocks_in(index, change->slab);
    if (change->head) {
        allocation_release(room->head);
        room->head = change->head;
        index->store.centre = room->head->block.address;
    }
    if (change->recentres) {
        free(room->centre);
        room->centre = change->centre;
    }
    *change = (struct room_change){0};
}

void room_change_drop(struct room_change *change)
{
    allocation_release(change->slab);
    allocation_release(change->head);
    free(change->centre);
    *change = (struct room_change){0};
}

void room_shrink(struct index *index)
{
    struct index_room *room = &index->room;
    uint32_t blocks = howmany(index->store.rows, INDEX_BLOCK_ROWS);
    blocks += spare_blocks(index, blocks);
    while (room->slab_count && room->blocks - blocks_in(index, room->slabs[room->slab_count - 1]) >= blocks) {
        room->blocks -= blocks_in(index, room->slabs[--room->slab_count]);
        allocation_release(room->slabs[room->slab_count]);
    }
}

void room_empty(struct index *index)
{
    index->store.rows = 0;
    index->store.centre = scan_zeros();
    room_shrink(index);
    allocation_release(index->room.head);
    free((void *)index->room.slabs);
    free(index->room.centre);
    free(index->sample.sums);
    id_map_clear(&index->map);
    index->room = (struct index_room){0};
    index->sample = (struct index_sample){0};
}
