/* What the phases of a wave of queries share: their order, and the trees of keys. Run by the worker's teams.
 */
#ifndef KERNELS_OPS_KNN_WAVE_H
#define KERNELS_OPS_KNN_WAVE_H

#include "kernels/ops/knn/key.h"

#define KNN_FAN 32
/* The slices of a row that one pass of a scan takes, so that a tile stays short however wide the rows are. */
#define KNN_PASS_SLICES 32

/* In the order in which they run. A search that is not `sifted` only scans, folds and picks. */
enum knn_phase { KNN_PREPARE, KNN_SIFT, KNN_BOUND, KNN_SCAN, KNN_FOLD, KNN_CHOOSE, KNN_RESCORE, KNN_PICK };

/* One phase of one wave. Scratch is indexed by a query's `slot`, which counts from the wave's first query. */
struct knn_turn {
    int phase;
    int level; /* that a fold makes */
    int pass;  /* of a scan */
    long long first_query;
    int queries;
};

#if OP_ON_CARD
/* Keeps the compiler from working ahead with these values, for which registers are too few. */
#define KNN_HIDE(...) asm volatile("" : __VA_ARGS__)
/* Exact roots and 64-bit divisions are calls, for which every tile would have registers to save. */
#define KNN_RSQRT(x) rsqrtf(x)

/* An estimate and one Newton step. */
OP_FUNCTION double knn_wide_rsqrt(double x)
{
    double root;
    asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(root) : "d"(x));
    return root * (1.5 - 0.5 * x * root * root);
}

/* Reading the fields again is cheaper than the registers to keep them. */
OP_FUNCTION const struct op_fields *knn_afresh(const struct op_fields *op)
{
    int zero = 0;
    KNN_HIDE("+r"(zero));
    return op + zero;
}

OP_FUNCTION unsigned knn_warp_min(unsigned key)
{
#if __CUDA_ARCH__ >= 800
    return __reduce_min_sync(~0U, key);
#else
    for (int distance = 16; distance > 0; distance /= 2)
        key = min(key, __shfl_xor_sync(~0U, key, distance));
    return key;
#endif
}
#else
#define knn_afresh(op) (op)
#define KNN_RSQRT(x) (1 / sqrtf(x))
#define knn_wide_rsqrt(x) (1 / sqrt(x))
#endif

OP_FUNCTION int knn_least(long long a, long long b)
{
    return (int)(a < b ? a : b);
}

OP_FUNCTION long long knn_nodes_above(long long count)
{
    return (long long)((unsigned long long)(count + KNN_FAN - 1) / KNN_FAN);
}

/* The turn of a step that has all the queries in one wave. */
OP_FUNCTION struct knn_turn knn_only_turn(const struct op_fields *op, int phase, int level)
{
    struct knn_turn turn = {phase, level, 0, 0, (int)op->q};
    return turn;
}

/* The turn that a tile's step and repeat stand for. */
OP_FUNCTION struct knn_turn knn_wave_turn(const struct op_fields *op, const struct op_tile *tile)
{
    unsigned wave = 0, phases = (unsigned)op->phases;
    bool last = tile->step == 2;
    unsigned count = last && !op->sifted ? phases - 1 : tile->step + (unsigned)tile->repeat;
    if (op->wave < op->q) {
        wave = last ? (unsigned)(op->q - 1) / (unsigned)op->wave : count / phases;
        count -= last ? 0 : wave * phases;
    }
    struct knn_turn turn;
    turn.pass = knn_least(count, ((unsigned)op->slices - 1) / KNN_PASS_SLICES);
    int place = (int)count - turn.pass + (op->sifted ? 0 : KNN_SCAN);
    int folds = op->top > 1 ? (int)op->top - 1 : 0;
    turn.phase = place < KNN_FOLD           ? place
                 : place < KNN_FOLD + folds ? KNN_FOLD
                 : op->sifted               ? place + 1 - folds
                                            : KNN_PICK;
    turn.level = place - KNN_FOLD + 2;
    turn.first_query = wave * op->wave;
    turn.queries = knn_least(op->wave, op->q - turn.first_query);
    return turn;
}

/* Gives a level of a query's tree, and its size. Each level starts on a multiple of KNN_FAN. A sifted search
 * keeps no level 0. */
OP_FUNCTION unsigned *knn_tree(const struct op_fields *op, int slot, int level, long long *size)
{
    unsigned *keys = op->keys + slot * op->tree;
    *size = op->n;
    OP_NO_UNROLL
    for (int below = 0; below < level; below++) {
        *size = knn_nodes_above(*size);
        keys += below < (int)op->sifted ? 0 : *size * KNN_FAN;
    }
    return keys;
}

/* A query's list of nodes, with room for k, and in a sifted search for `classes` rows. */
OP_FUNCTION long long *knn_parents(const struct op_fields *op, int slot)
{
    return op->parents + slot * (op->k + (int)op->classes / KNN_FAN);
}

/* Makes items `begin` to `end` of the turn's level. They are counted for level 2, so higher levels leave most
 * of them idle. */
OP_FUNCTION void knn_fold(const struct op_fields *op, struct knn_turn turn, long long begin, long long end)
{
    OP_EACH (i, begin, end) {
        long long node = (unsigned)i / (unsigned)turn.queries, below, size;
        int slot = (int)(i - node * turn.queries);
        const unsigned *children = knn_tree(op, slot, turn.level - 1, &below);
        unsigned *nodes = knn_tree(op, slot, turn.level, &size), lowest = KNN_NONE;
        if (node >= size)
            break;
        int count = knn_least(KNN_FAN, below - node * KNN_FAN);
        OP_UNROLL
        for (int j = 0; j < KNN_FAN / 4; j++) {
            union op_chunk four = op_load(children + node * KNN_FAN, j);
            OP_UNROLL
            for (int m = 0; m < 4; m++)
                lowest = 4 * j + m < count && four.u32[m] < lowest ? four.u32[m] : lowest;
        }
        nodes[node] = lowest;
    }
}

#endif
