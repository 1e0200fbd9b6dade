/* Lists the blocks that a tile has to score. A tile takes every `op->tiles`th item of its phase, so that
 * blocks that pass the sieve together fall to different teams. Run by the worker's teams. */
#ifndef KERNELS_OPS_KNN_LIST_H
#define KERNELS_OPS_KNN_LIST_H

#include "kernels/ops/knn/block.h"
#include "kernels/ops/knn/sieve.h"

OP_FUNCTION unsigned knn_item(const struct op_fields *op, const struct op_tile *tile, int number)
{
    return (unsigned)tile->index + (unsigned)number * (unsigned)op->tiles;
}

/* Marks what has passed the sieve for crowded queries in each of the tile's blocks, with a bit for each query
 * and above those one for each of at most 24 nodes. All nodes get KNN_NONE, which those that do not pass then
 * keep. */
OP_FUNCTION void knn_mark(const struct op_fields *op, const struct op_tile *tile, int queries,
                          unsigned *marks)
{
    OP_EACH (i, 0, KNN_TILE_BLOCKS)
        marks[i] = 0;
    op_sync();
    OP_EACH (i, 0, KNN_TILE_BLOCKS * KNN_MAX_BATCH) {
        int number = (int)i / KNN_MAX_BATCH, query = (int)i % KNN_MAX_BATCH;
        struct knn_place place = knn_whole_place(op, queries, knn_item(op, tile, number));
        if (query >= place.queries || knn_note(op, place.first_slot + query)->chosen >= 0)
            continue;
        unsigned *nodes = op->keys + (place.first_slot + query) * op->tree + place.first_node;
        unsigned bound = knn_note(op, place.first_slot + query)->bound, passed = 0;
        int count = (place.rows + KNN_FAN - 1) / KNN_FAN;
        OP_NO_UNROLL
        for (int first = 0; first < count; first += 8) {
            unsigned lows[8];
            OP_UNROLL
            for (int j = 0; j < 8; j++)
                lows[j] = first + j < count ? nodes[first + j] : KNN_NONE;
            OP_UNROLL
            for (int j = 0; j < 8; j++) {
                passed |= (unsigned)(lows[j] <= bound) << (first + j);
                if (lows[j] != KNN_NONE)
                    nodes[first + j] = KNN_NONE;
            }
        }
        if (passed)
            op_atomic_or(marks + number, passed << KNN_MAX_BATCH | 1U << query);
    }
}

/* For a mask from 1 to 2^24. */
OP_FUNCTION int knn_highest_bit(unsigned mask)
{
    return (int)(op_f32_bits((float)mask) >> 23) - 127;
}

/* The least part of a block that holds all of its mark. */
OP_FUNCTION struct knn_place knn_marked_place(struct knn_place place, unsigned mark)
{
    unsigned nodes = mark >> KNN_MAX_BATCH, queries = mark % (1U << KNN_MAX_BATCH);
    int node = knn_highest_bit(nodes & (0 - nodes)), query = knn_highest_bit(queries & (0 - queries));
    place.first_node += (unsigned)node;
    place.first_slot += query;
    place.rows = (short)(knn_least(place.rows, KNN_FAN * (knn_highest_bit(nodes) + 1)) - KNN_FAN * node);
    place.queries = (short)(knn_highest_bit(queries) + 1 - query);
    return place;
}

/* The rows under one of the nodes in a query's list, or none past its end. */
OP_FUNCTION struct knn_place knn_chosen_place(const struct op_fields *op, int queries, unsigned item)
{
    struct knn_place place = {0, (int)(item % (unsigned)queries), 0, 1, (int)(item / (unsigned)queries)};
    if (place.choice < knn_note(op, place.first_slot)->chosen) {
        long long node = knn_parents(op, place.first_slot)[place.choice];
        place.first_node = (unsigned)node;
        place.rows = (short)knn_least(KNN_FAN, op->n - KNN_FAN * node);
    }
    return place;
}

OP_FUNCTION struct knn_list *knn_list_blocks(const struct op_fields *op, const struct op_tile *tile)
{
    struct knn_list *list = (struct knn_list *)op_shared(tile);
    struct knn_turn turn = knn_wave_turn(op, tile);
    unsigned *marks = (unsigned *)(list + 1);
    bool marked = op->sifted && turn.phase == KNN_SCAN;
    if (op_thread() == 0) {
        list->first_query = turn.first_query;
        list->count = 0;
        list->first_slice = turn.pass * KNN_PASS_SLICES;
    }
    if (marked)
        knn_mark(op, tile, turn.queries, marks);
    op_sync();
    OP_NO_UNROLL
    for (int number = op_thread(); number < (op->sifted ? KNN_TILE_BLOCKS : 1); number += OP_WIDTH) {
        if (marked && !marks[number])
            continue;
        unsigned item = knn_item(op, tile, number);
        struct knn_place place = turn.phase == KNN_SCAN ? knn_whole_place(op, turn.queries, item)
                                                        : knn_chosen_place(op, turn.queries, item);
        if (place.rows && place.queries)
            list->places[op_atomic_add(&list->count, 1)] =
                marked ? knn_marked_place(place, marks[number]) : place;
    }
    op_sync();
    return list;
}

#endif
