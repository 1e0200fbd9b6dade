/* The sieve's products in plain loops, for a CPU. They are rounded as on a card, so that the same bounds are
 * put to the test. Run by a team of any width. */
#ifndef KERNELS_OPS_KNN_ESTIMATE_H
#define KERNELS_OPS_KNN_ESTIMATE_H

#include "kernels/ops/knn/measure.h"
#include "kernels/ops/knn/sieve.h"

OP_FUNCTION void knn_write_code(const struct op_fields *op, int slot, const float *query, float scale)
{
    OP_EACH (i, 0, op->d)
        op->codes[slot * knn_code_words(op) + i] = scale == 0 ? 0 : knn_round(query[i] * scale);
}

/* Adds a row's products to `products`, and returns its squares. */
OP_FUNCTION float knn_estimate_row(const struct op_fields *op, const struct knn_patch *patch, long long row,
                                   float *products, bool half)
{
    float x[KNN_MAX_WIDTH], squares = 0;
    for (int first = 0; first < op->d; first += KNN_MAX_WIDTH) {
        int count = knn_least(KNN_MAX_WIDTH, op->d - first);
        long long at = row * op->d + first;
        for (int i = 0; i < count; i++)
            x[i] = half ? op_from_f16(((const unsigned short *)op->data)[at + i])
                        : ((const float *)op->data)[at + i];
        squares += knn_terms(x, x, count, false);
        for (int i = 0; !half && i < count; i++)
            x[i] = op_f32_from_bits(op_f32_bits(x[i]) & ~0x1fffU);
        for (int i = 0; i < patch->queries; i++)
            products[i] +=
                knn_terms(x, op->codes + (patch->first_slot + i) * knn_code_words(op) + first, count, false);
    }
    return squares;
}

OP_FUNCTION void knn_estimate(const struct op_fields *op, struct knn_patch *patch, bool half)
{
    OP_EACH (strip, 0, op->span / KNN_STRIP) {
        for (int i = 0; i < patch->queries; i++)
            patch->low[strip][i] = patch->high[strip][i] = OP_INFINITY;
        for (long long row = strip * KNN_STRIP; row < knn_least(patch->rows, (strip + 1) * KNN_STRIP);
             row++) {
            float products[KNN_SET] = {0};
            struct knn_row_terms terms =
                knn_row_terms(op, knn_estimate_row(op, patch, patch->first_row + row, products, half));
            for (int i = 0; i < patch->queries; i++)
                knn_bound_row(terms, knn_note(op, patch->first_slot + i)->weight, products[i],
                              &patch->low[strip][i], &patch->high[strip][i]);
        }
    }
}

#endif
