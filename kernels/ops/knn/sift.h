/* The phases that find which nodes of level 1 may hold a query's best rows. Run by the worker's teams.
 *
 * A node gets the least low bound of its rows. Their least high bound goes to one of `classes` words, the kth
 * lowest of which k different rows are sure to reach. No node whose low bound is above that can matter. */
#ifndef KERNELS_OPS_KNN_SIFT_H
#define KERNELS_OPS_KNN_SIFT_H

#if OP_ON_CARD
#include "kernels/ops/knn/estimate_card.h"
#else
#include "kernels/ops/knn/estimate.h"
#endif

/* Codes a query. The tile's number is its slot. */
OP_FUNCTION void knn_prepare(const struct op_fields *op, const struct op_tile *tile, struct knn_turn turn)
{
    int slot = (int)tile->index;
    const float *query = op->query + (turn.first_query + slot) * op->d;
    double sum = 0;
    OP_NO_UNROLL
    OP_EACH (i, 0, op->d)
        sum += (double)query[i] * query[i];
    float squares = (float)op_sum(tile, sum), inverse = KNN_RSQRT(squares);
    bool bounded = knn_can_bound(squares), distance = op->metric == metric_l2;
    knn_write_code(op, slot, query, bounded ? KNN_CODE_SCALE * inverse : 0);
    if (op_thread() == 0) {
        knn_note(op, slot)->any_crowded = 0;
        knn_note(op, slot)->weight = bounded && distance ? inverse / 2 : 1;
        knn_note(op, slot)->margin = !bounded   ? OP_INFINITY
                                     : distance ? knn_error(op) * squares * inverse
                                                : 0;
    }
    OP_NO_UNROLL
    OP_EACH (i, 0, op->classes)
        op->spare[slot * op->classes + i] = KNN_NONE;
}

/* Bits in the order of the costs. Only rows with a NaN have an infinite low bound. */
OP_FUNCTION unsigned knn_cost_key(float cost)
{
    return cost == OP_INFINITY ? KNN_NONE : cost < 0 ? ~op_f32_bits(cost) : op_f32_bits(cost) | 0x80000000U;
}

OP_FUNCTION void knn_locate_patch(const struct op_fields *op, const struct op_tile *tile,
                                  struct knn_patch *patch)
{
    int queries = knn_wave_turn(op, tile).queries;
    unsigned sets = (unsigned)(queries + KNN_SET - 1) / KNN_SET, stripe = (unsigned)tile->index / sets;
    patch->first_row = stripe * op->span;
    patch->first_slot = (int)((unsigned)tile->index - stripe * sets) * KNN_SET;
    patch->rows = patch->first_row < op->n ? knn_least(op->span, op->n - patch->first_row) : 0;
    patch->queries = knn_least(KNN_SET, queries - patch->first_slot);
}

/* `half` says that the rows are f16, and is a constant at each call. */
OP_FUNCTION void knn_sift(const struct op_fields *op, const struct op_tile *tile, bool half)
{
    struct knn_patch *patch = (struct knn_patch *)op_shared(tile);
    if (op_thread() == 0)
        knn_locate_patch(op, tile, patch);
    op_sync();
    if (!patch->rows)
        return;
    knn_estimate(op, patch, half);
    op_sync();
    op = knn_afresh(op);
    unsigned first = (unsigned)knn_nodes_above(patch->first_row), first_class = first % (unsigned)op->classes;
    OP_NO_UNROLL
    OP_EACH (i, 0, patch->queries * (KNN_MAX_STRIPS / 2)) {
        int member = (int)i / (KNN_MAX_STRIPS / 2), node = (int)i % (KNN_MAX_STRIPS / 2);
        int slot = patch->first_slot + member;
        if (node * KNN_FAN >= patch->rows)
            continue;
        float low = fminf(patch->low[2 * node][member], patch->low[2 * node + 1][member]);
        float high = fminf(patch->high[2 * node][member], patch->high[2 * node + 1][member]);
        op->keys[slot * op->tree + first + node] = knn_cost_key(low);
        op_atomic_min(op->spare + slot * op->classes + first_class + node,
                      knn_cost_key(high + knn_note(op, slot)->margin));
    }
}

#endif
