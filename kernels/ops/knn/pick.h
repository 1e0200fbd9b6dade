/* The phases that select among one query's keys: bound, choose and pick. Run by the worker's teams. */
#ifndef KERNELS_OPS_KNN_PICK_H
#define KERNELS_OPS_KNN_PICK_H

#include "kernels/ops/knn/select.h"
#include "kernels/ops/knn/sift.h"

#if OP_ON_CARD
#include "kernels/ops/knn/select_card.h"
#else
#define KNN_FEW 0
#define knn_survey(ranker, level, k) (void)0
#define knn_select_few(ranker, level, k) 0
#define knn_adopt_few(ranker, level, count, height) 0
#endif

/* Chunks that a thread reads at once. */
#define KNN_AHEAD 8

/* Goes down from the top `level`, which is at `height`, to the one at `floor`. Leaves the best entries of
 * that at the start of fast memory, and counts them. `few` is a constant at each call. */
OP_FUNCTION int knn_descend(const struct op_fields *op, const struct op_tile *tile, struct knn_level *level,
                            int height, int floor, bool few)
{
    const unsigned long long *best = (const unsigned long long *)op_shared(tile);
    struct knn_sorter *sorter = (struct knn_sorter *)op_shared(tile);
    int k = (int)op->k, slot = (int)tile->index;
    if (few)
        knn_survey((struct knn_ranker *)sorter, level, k);
    for (;;) {
        int found =
            few ? knn_select_few((struct knn_ranker *)sorter, level, k) : knn_select(sorter, level, k);
        if (height-- == floor)
            return found;
        if (found == k)
            level->bound = (unsigned)(best[k - 1] >> 32);
        long long *parents = knn_parents(op, slot);
        if (few)
            parents = knn_adopt_few((struct knn_ranker *)sorter, level, found, height);
        else
            knn_adopt(sorter, level, found, parents);
        level->keys = knn_tree(op, slot, height, &level->size);
        level->parents = parents;
        level->candidates = found * KNN_FAN;
        level->top = false;
        level->chunks = 3; /* KNN_FEW parents have two chunks of children for each thread */
        op_sync();
    }
}

/* Lists the nodes whose low bounds reach `bound`, or notes that they are too many. */
OP_FUNCTION void knn_list_passed(const struct op_fields *op, const struct op_tile *tile, unsigned bound)
{
    struct knn_sorter *sorter = (struct knn_sorter *)op_shared(tile);
    int slot = (int)tile->index, room = (int)op->classes / KNN_FAN;
    struct knn_level level = {0, 0, 0, 0, true, bound, 0};
    level.keys = knn_tree(op, slot, 1, &level.size);
    op_sync();
    if (op_thread() == 0)
        sorter->count = 0;
    op_sync();
    unsigned last = (unsigned)(level.size - 1) / 4;
    OP_NO_UNROLL
    for (unsigned first = (unsigned)op_thread(); first <= last; first += KNN_AHEAD * OP_WIDTH) {
        union op_chunk lows[KNN_AHEAD];
        unsigned passed = 0;
        OP_UNROLL
        for (unsigned i = 0; i < KNN_AHEAD; i++)
            lows[i] = op_load(level.keys, first + i * OP_WIDTH < last ? first + i * OP_WIDTH : last);
        OP_UNROLL
        for (unsigned i = 0; i < 4 * KNN_AHEAD; i++)
            passed |= (unsigned)(lows[i / 4].u32[i % 4] <= bound) << i;
        for (; passed; passed &= passed - 1) {
            unsigned i = (unsigned)op_popcount(~passed & (passed - 1)),
                     node = 4 * (first + i / 4 * OP_WIDTH) + i % 4;
            int place = node < level.size ? knn_count(&sorter->count) : room;
            if (place < room)
                sorter->best[place] = node;
        }
    }
    op_sync();
    int count = sorter->count;
    if (count <= room)
        knn_adopt(sorter, &level, count, knn_parents(op, slot));
    if (op_thread() == 0) {
        knn_note(op, slot)->bound = bound;
        knn_note(op, slot)->chosen = count <= room ? count : -1;
        if (count > room)
            op_atomic_or(&knn_note(op, 0)->any_crowded, 1);
    }
}

/* The tile's number is the query's slot. `few` says that k is at most KNN_FEW. */
OP_FUNCTION void knn_pick(const struct op_fields *op, const struct op_tile *tile, struct knn_turn turn,
                          bool sifted, bool few)
{
    const unsigned long long *best = (const unsigned long long *)op_shared(tile);
    int k = (int)op->k, slot = (int)tile->index, height = (int)op->top, floor = turn.phase == KNN_CHOOSE;
    struct knn_level level = {0, 0, 0, 0, true, KNN_NONE - 1, 0};
    if (turn.phase == KNN_CHOOSE && knn_note(op, slot)->chosen >= 0)
        return;
    if (sifted && turn.phase != KNN_CHOOSE) {
        level.keys = op->spare + slot * op->classes;
        level.size = turn.phase == KNN_BOUND ? op->classes : KNN_FAN * knn_note(op, slot)->chosen;
        height = 0;
    } else {
        level.keys = knn_tree(op, slot, height, &level.size);
    }
    level.candidates = (int)level.size;
    int found = knn_descend(op, tile, &level, height, floor, few);

    if (turn.phase == KNN_BOUND) {
        knn_list_passed(op, tile, found == k ? (unsigned)(best[k - 1] >> 32) : KNN_NONE - 1);
    } else if (turn.phase == KNN_CHOOSE) {
        knn_adopt((struct knn_sorter *)op_shared(tile), &level, found, knn_parents(op, slot));
        if (op_thread() == 0)
            knn_note(op, slot)->chosen = found;
    } else {
        if (sifted) {
            level.parents = knn_parents(op, slot);
            level.top = false;
        }
        long long first = (turn.first_query + slot) * op->k;
        OP_NO_UNROLL
        for (int i = op_thread(); i < k; i += OP_WIDTH) {
            unsigned long long entry = i < found ? best[i] : 0;
            op->ids[first + i] = i < found ? knn_node(&level, (unsigned)entry) : -1;
            op->scores[first + i] = i < found ? knn_score((unsigned)(entry >> 32), op->metric) : OP_NAN;
        }
    }
}

#endif
