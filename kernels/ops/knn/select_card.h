/* Selects a few candidates in a few microseconds. The top of a tree has at most 32768 keys, which one team
 * surveys in a single pass. Run by a card's teams. */
#ifndef KERNELS_OPS_KNN_SELECT_CARD_H
#define KERNELS_OPS_KNN_SELECT_CARD_H

#include "kernels/ops/knn/select.h"

#define KNN_FEW 128
/* Chunks of the top level to a thread. */
#define KNN_TOP_CHUNKS 16

struct knn_ranker {
    unsigned long long best[KNN_FEW], survivors[OP_CARD_WIDTH];
    long long parents[2][KNN_FEW]; /* by the level's parity */
    unsigned lowest[OP_CARD_WIDTH + 16], bounds[16];
    int survivor_count;
};

/* A key that at least k of the team's `lowest` reach: each warp takes every 16th, and vouches for k / 16. */
OP_FUNCTION unsigned knn_bound(struct knn_ranker *ranker, unsigned lowest, int k)
{
    int warp = op_thread() / 32, lane = op_thread() % 32;
    ranker->lowest[op_thread() % 16 * 33 + op_thread() / 16] = lowest;
    op_sync();
    unsigned key = ranker->lowest[warp * 33 + lane], bound = knn_warp_min(key);
    OP_NO_UNROLL
    for (; k > 16; k -= 16) {
        if (lane == __ffs(__ballot_sync(~0U, key == bound)) - 1)
            key = KNN_NONE;
        bound = knn_warp_min(key);
    }
    if (lane == 0)
        ranker->bounds[warp] = bound;
    op_sync();
    return ~knn_warp_min(~ranker->bounds[lane % 16]);
}

/* Puts the lowest k of `count` survivors in `best`. Eight threads count the entries ahead of each. */
OP_FUNCTION void knn_rank(struct knn_ranker *ranker, int count, int k)
{
    OP_NO_UNROLL
    for (int mine = op_thread() / 8; mine / 4 * 4 < count; mine += OP_WIDTH / 8) {
        int ahead = 0;
        unsigned long long entry = ranker->survivors[min(mine, count - 1)];
#pragma unroll 4
        for (int i = op_thread() % 8; i < count; i += 8)
            ahead += ranker->survivors[i] < entry;
        for (int distance = 4; distance > 0; distance /= 2)
            ahead += __shfl_xor_sync(~0U, ahead, distance);
        if (op_thread() % 8 == 0 && mine < count && ahead < k)
            ranker->best[ahead] = entry;
    }
    op_sync();
}

/* Offers the candidates from `position` whose entries reach `limit`. Only `room` survivors are kept. */
OP_FUNCTION void knn_offer(struct knn_ranker *ranker, union op_chunk keys, int position,
                           unsigned long long limit, int room)
{
    int count = 0;
    OP_UNROLL
    for (int i = 0; i < 4; i++)
        count += knn_entry(keys.u32[i], position + i) <= limit;
    if (!count)
        return;
    int slot = atomicAdd(&ranker->survivor_count, count);
    OP_UNROLL
    for (int i = 0; i < 4; i++)
        if (knn_entry(keys.u32[i], position + i) <= limit && slot < room)
            ranker->survivors[slot++] = knn_entry(keys.u32[i], position + i);
}

/* Finds the top level's bound, and the chunks that reach it. */
OP_FUNCTION void knn_survey(struct knn_ranker *ranker, struct knn_level *level, int k)
{
    if (op_thread() == 0)
        ranker->survivor_count = 0;
    unsigned lows[KNN_TOP_CHUNKS], lowest = KNN_NONE;
    int whole = level->candidates / 4;
    OP_UNROLL
    for (int i = 0; i < KNN_TOP_CHUNKS; i++)
        lows[i] = KNN_NONE;
    OP_UNROLL
    for (int base = 0; base < KNN_TOP_CHUNKS && base * OP_WIDTH < whole; base += 4) {
        union op_chunk held[4];
        OP_UNROLL
        for (int i = 0; i < 4; i++)
            held[i] = op_load(level->keys, min((base + i) * OP_WIDTH + op_thread(), whole - 1));
        OP_UNROLL
        for (int i = 0; i < 4; i++) {
            if ((base + i) * OP_WIDTH + op_thread() < whole)
                lows[base + i] =
                    min(min(held[i].u32[0], held[i].u32[1]), min(held[i].u32[2], held[i].u32[3]));
            lowest = min(lowest, lows[base + i]);
        }
    }
    level->bound = min(level->bound, knn_bound(ranker, lowest, k));
    level->chunks = whole % OP_WIDTH == op_thread() ? 1U << whole / OP_WIDTH : 0; /* the ragged one */
    if (lowest <= level->bound) {
        OP_UNROLL
        for (int i = 0; i < KNN_TOP_CHUNKS; i++)
            level->chunks |= lows[i] <= level->bound ? 1U << i : 0;
    }
}

/* Sorts the level's best k entries into `best`, and counts them. */
OP_FUNCTION int knn_select_few(struct knn_ranker *ranker, const struct knn_level *level, int k)
{
    const int room = 128 + 3 * k;
    for (unsigned long long limit = knn_entry(level->bound, -1);;) {
        OP_NO_UNROLL
        for (unsigned left = level->chunks; left; left &= left - 1) {
            int position = 4 * ((__ffs(left) - 1) * OP_WIDTH + op_thread());
            if (position >= level->candidates)
                break;
            knn_offer(ranker, knn_candidates(level, position), position, limit, room);
        }
        op_sync();
        int count = ranker->survivor_count;
        knn_rank(ranker, min(count, room), k);
        if (op_thread() == 0)
            ranker->survivor_count = 0;
        if (count <= room)
            return min(count, k);
        /* Too many survived. Those that fitted give a limit that at least room - k of them will miss. */
        limit = ranker->best[k - 1];
        op_sync();
    }
}

/* As knn_adopt, for the level at `height`. Returns the list, which is in fast memory. */
OP_FUNCTION long long *knn_adopt_few(struct knn_ranker *ranker, const struct knn_level *level, int count,
                                     int height)
{
    long long *parents = ranker->parents[height % 2];
    if (op_thread() < count) {
        unsigned position = (unsigned)ranker->best[op_thread()];
        int place = 0;
        for (int i = 0; i < count; i++)
            place += (unsigned)ranker->best[i] < position;
        parents[place] = knn_node(level, position);
    }
    return parents;
}

#endif
