/* Selects the best k candidates of a level of a tree, for any k. Run by a team of any width. */
#ifndef KERNELS_OPS_KNN_SELECT_H
#define KERNELS_OPS_KNN_SELECT_H

#include "kernels/ops/knn/wave.h"

/* The longest list of nodes. */
#define KNN_MAX_LIST 2400
#define KNN_DIGITS 256

/* The candidates of a level are the children of `parents`, which ascend, or at the top all of it. They are
 * under 2^24. An entry is a key above a candidate's position, so that the order of entries breaks ties to the
 * lower id. */
struct knn_level {
    const unsigned *keys;
    long long size;
    const long long *parents;
    int candidates;
    bool top;
    unsigned bound;  /* no key of the best k exceeds it */
    unsigned chunks; /* on a card, bit i says that this thread's chunk i of the candidates is worth a look */
};

struct knn_sorter {
    unsigned long long best[KNN_MAX_LIST];
    int counts[KNN_DIGITS];
    int count, digit;
    bool settled;
};

OP_FUNCTION long long knn_node(const struct knn_level *level, unsigned position)
{
    return level->top ? position : level->parents[position / KNN_FAN] * KNN_FAN + position % KNN_FAN;
}

/* The keys of four candidates, from a position that is a multiple of four. */
OP_FUNCTION union op_chunk knn_candidates(const struct knn_level *level, int position)
{
    long long node = knn_node(level, (unsigned)position);
    int left = knn_least(level->size - node, 4);
    union op_chunk keys = op_load(level->keys + node, 0);
    OP_UNROLL
    for (int i = 0; i < 4; i++)
        keys.u32[i] = i < left ? keys.u32[i] : KNN_NONE;
    return keys;
}

OP_FUNCTION unsigned long long knn_entry(unsigned key, int position)
{
    return (unsigned long long)key << 32 | (unsigned)position;
}

OP_FUNCTION int knn_count(int *counter)
{
    return OP_WIDTH == 1 ? (*counter)++ : op_atomic_add(counter, 1);
}

/* A bitonic network whose exchanges all put the lower value first, so that `count` need not be a power of 2.
 */
OP_FUNCTION void knn_sort(unsigned long long *values, int count)
{
    OP_NO_UNROLL
    for (int run = 1; run < count; run *= 2) {
        OP_NO_UNROLL
        for (int apart = run; apart > 0; apart /= 2) {
            OP_NO_UNROLL
            for (int pair = op_thread(), low; (low = 2 * pair - (pair & (apart - 1))) < count;
                 pair += OP_WIDTH) {
                int high = low ^ (apart == run ? 2 * run - 1 : apart);
                if (high < count && values[high] < values[low]) {
                    unsigned long long held = values[low];
                    values[low] = values[high];
                    values[high] = held;
                }
            }
            op_sync();
        }
    }
}

/* Counts the entries from `least` to `limit` by their byte at `shift`, or with a negative shift collects
 * them. */
OP_FUNCTION void knn_tally(struct knn_sorter *sorter, const struct knn_level *level, unsigned long long least,
                           unsigned long long limit, int shift)
{
    OP_NO_UNROLL
    for (int position = 4 * op_thread(); position < level->candidates; position += 4 * OP_WIDTH) {
        union op_chunk keys = knn_candidates(level, position);
        OP_UNROLL
        for (int i = 0; i < 4; i++) {
            unsigned long long entry = knn_entry(keys.u32[i], position + i);
            if (entry < least || entry > limit)
                continue;
            if (shift < 0)
                sorter->best[knn_count(&sorter->count)] = entry;
            else
                knn_count(sorter->counts + (entry >> shift) % KNN_DIGITS);
        }
    }
    op_sync();
}

/* Sorts the level's best k entries into `best`, and counts them. It finds the kth a byte at a time. */
OP_FUNCTION int knn_select(struct knn_sorter *sorter, const struct knn_level *level, int k)
{
    unsigned long long least = 0, limit = knn_entry(level->bound, -1);
    OP_NO_UNROLL
    for (int shift = 56, wanted = k;; shift = shift == 32 ? 16 : shift - 8) {
        OP_EACH (i, 0, KNN_DIGITS)
            sorter->counts[i] = 0;
        op_sync();
        knn_tally(sorter, level, least, limit, shift);
        if (op_thread() == 0) {
            int digit = 0;
            for (; digit < KNN_DIGITS - 1 && sorter->counts[digit] < wanted; digit++)
                wanted -= sorter->counts[digit];
            sorter->digit = digit;
            sorter->settled = sorter->counts[digit] <= wanted;
            sorter->count = 0;
        }
        op_sync();
        least |= (unsigned long long)sorter->digit << shift;
        unsigned long long last = least | ((1ULL << shift) - 1);
        limit = last < limit ? last : limit;
        if (sorter->settled)
            break;
    }
    knn_tally(sorter, level, 0, limit, -1);
    int count = sorter->count;
    knn_sort(sorter->best, count);
    return count;
}

/* Lists the nodes of the `count` best entries in ascending order. `parents` may be the level's own. */
OP_FUNCTION void knn_adopt(struct knn_sorter *sorter, const struct knn_level *level, int count,
                           long long *parents)
{
    op_sync();
    OP_NO_UNROLL
    for (unsigned i = (unsigned)op_thread(); i < (unsigned)count; i += OP_WIDTH)
        sorter->best[i] = (unsigned long long)knn_node(level, (unsigned)sorter->best[i]);
    op_sync();
    knn_sort(sorter->best, count);
    OP_NO_UNROLL
    for (unsigned i = (unsigned)op_thread(); i < (unsigned)count; i += OP_WIDTH)
        parents[i] = (long long)sorter->best[i];
}

#endif
