/* Gives rows their exact keys. Run by the worker's teams. */
#ifndef KERNELS_OPS_KNN_SCAN_H
#define KERNELS_OPS_KNN_SCAN_H

#if OP_ON_CARD
#include "kernels/ops/knn/measure_card.h"
#else
#include "kernels/ops/knn/measure.h"
#endif
#include "kernels/ops/knn/list.h"

/* Does a row's sums again, for the block's columns. No product of two f32 leaves the range of f64. */
OP_FUNCTION void knn_measure_widely(const struct op_fields *op, const struct knn_block *block, int query,
                                    int row, double sums[3])
{
    long long at = (block->first_row + row) * op->d + block->first_column;
    const float *ys = op->query + (block->first_query + query) * op->d + block->first_column;
    sums[0] = sums[1] = sums[2] = 0;
    OP_NO_UNROLL
    for (int i = 0; i < block->columns && sums[0] == sums[0]; i++) {
        double x = op->data_dtype == OP_F16 ? op_from_f16(((const unsigned short *)op->data)[at + i])
                                            : ((const float *)op->data)[at + i];
        double y = ys[i];
        sums[0] += op->metric == metric_l2 ? (x - y) * (x - y) : x * y;
        sums[1] += x * x;
        sums[2] += y * y;
    }
}

/* The key of any row. Its sums are added to those of earlier slices, so it counts only after the last. */
OP_FUNCTION unsigned knn_wide_total(const struct op_fields *op, const struct knn_block *block, int query,
                                    int row, const float narrow[3], bool sliced)
{
    double sums[3] = {narrow[0], narrow[1], narrow[2]};
    /* Overflow cannot make a sum of squares NaN, so that one has met a NaN in the input. */
    float squares = op->metric == metric_l2 ? narrow[0] : narrow[1] + narrow[2];
    if (squares == squares &&
        !(knn_is_sound(narrow[0]) && knn_is_sound(narrow[1]) && knn_is_sound(narrow[2])))
        knn_measure_widely(op, block, query, row, sums);
    if (sliced) {
        double *carry = knn_carry(op, block, query, row);
        OP_UNROLL
        for (int i = 0; i < 3; i++)
            carry[i] = sums[i] += block->first_column ? carry[i] : 0;
    }
    double score = sums[0];
    if (op->metric == metric_cosine) {
        /* A zero vector scores 0 against everything but NaN. */
        score *= sums[1] == 0 || sums[2] == 0 ? 0 : knn_wide_rsqrt(sums[1] * sums[2]);
        score = score > 1 ? 1 : score < -1 ? -1 : score;
    }
    return score == score ? knn_key(knn_magnitude(score), score < 0, op->metric) : KNN_NONE;
}

/* Whether a sum is zero, or so far inside f32's range that a cosine made of it is a fine magnitude. */
OP_FUNCTION bool knn_is_ordinary(float sum)
{
    return knn_is_within(sum, 0x1p-31F, 0x1p31F);
}

/* The key of a row, from its sum. Ordinary ones need no f64, which is slow on most cards. */
OP_FUNCTION unsigned knn_total(const struct op_fields *op, const struct knn_block *block, int query, int row,
                               float score, bool sliced)
{
    bool cosine = op->metric == metric_cosine;
    float sums[3] = {score, cosine ? block->row_squares[row] : 0, cosine ? block->query_squares[query] : 0};
    bool ordinary =
        (int)knn_is_ordinary(score) & (int)knn_is_ordinary(sums[1]) & (int)knn_is_ordinary(sums[2]);
    if (__builtin_expect(sliced | !ordinary, 0))
        return knn_wide_total(knn_afresh(op), block, query, row, sums, sliced);
    if (cosine && score != 0) {
        score = fabsf(score) * KNN_RSQRT(sums[1]) * KNN_RSQRT(sums[2]);
        score = score < 1 ? score : 1;
    }
    return knn_key(knn_fine_magnitude(score), sums[0] < 0, op->metric);
}

/* Turns the block's sums into keys. A sifted scan keeps only those of level 1, and a rescoring only the
 * rows'. */
OP_FUNCTION void knn_record(const struct op_fields *op, const struct knn_block *block, struct knn_place place,
                            bool sliced, bool sifted)
{
    int padded = (block->rows + KNN_FAN - 1) / KNN_FAN * KNN_FAN;
    OP_NO_UNROLL
    for (int i = op_thread() * KNN_RUN; i < block->queries * padded;
         i += (i + 1) % KNN_RUN ? 1 : (OP_WIDTH - 1) * KNN_RUN + 1) {
        int query = i < padded ? 0 : i / padded, row = i - query * padded;
        float sum =
            knn_vouch(op, block, query, row < block->rows ? block->sums[query * (int)op->rows + row] : 1);
        unsigned key = row < block->rows ? knn_total(op, block, query, row, sum, sliced) : KNN_NONE;
        unsigned *keys = op->keys + (place.first_slot + query) * op->tree;
        unsigned node = place.first_node + (unsigned)row / KNN_FAN;
        if (place.choice >= 0) {
            op->spare[place.first_slot * (int)op->classes + KNN_FAN * place.choice + row] = key;
        } else if (sifted) {
            knn_raise(keys + node, row % KNN_FAN, key);
        } else {
            keys[block->first_row + row] = key;
            knn_raise(keys + KNN_FAN * knn_nodes_above(op->n) + node, row % KNN_FAN, key);
        }
    }
}

/* A tile of the scan of a lone wave whose rows need no slices. */
OP_FUNCTION void knn_scan_once(const struct op_fields *op, const struct op_tile *tile)
{
    struct knn_list *list = (struct knn_list *)op_shared(tile);
    struct knn_place place = knn_whole_place(op, (int)op->q, (unsigned)tile->index);
    if (op_thread() == 0)
        list->places[0] = place; /* where it takes no registers */
    struct knn_block block = knn_block_at(op, list, place, 0, 0);
    knn_measure(op, &block);
    op_sync();
    op = knn_afresh(op);
    if (op_thread() >= (int)op->batch * (int)op->rows)
        return;
    place = list->places[0];
    block = knn_block_at(op, list, place, 0, 0);
    place.choice = -1;
    knn_record(op, &block, place, false, false);
}

/* A tile of any scan or rescoring. */
OP_FUNCTION void knn_scan(const struct op_fields *op, const struct op_tile *tile)
{
    struct knn_list *list = knn_list_blocks(op, tile);
    OP_NO_UNROLL
    for (int number = 0, slice = list->first_slice; number < list->count;) {
        op = knn_afresh(op);
        struct knn_block block = knn_block_at(op, list, list->places[number], list->first_query, slice);
        knn_measure(op, &block);
        op_sync();
        op = knn_afresh(op);
        struct knn_place place = list->places[number];
        if (op_thread() < place.queries * (int)op->rows) {
            block = knn_block_at(op, list, place, list->first_query, slice);
            knn_record(op, &block, place, op->slices > 1, op->sifted);
        }
        op_sync();
        if (++slice == (int)op->slices || slice % KNN_PASS_SLICES == 0) {
            slice = list->first_slice;
            number++;
        }
    }
}

#endif
