/* A block's sums in plain loops, for a CPU. Run by a team of any width. */
#ifndef KERNELS_OPS_KNN_MEASURE_H
#define KERNELS_OPS_KNN_MEASURE_H

#include "kernels/ops/knn/block.h"

#define knn_vouch(op, block, query, sum) (sum)
/* The most f16 columns in a slice. */
#define KNN_MAX_WIDTH 1536

/* Eight sums side by side become vector instructions. */
OP_FUNCTION float knn_terms(const float *x, const float *y, int count, bool distance)
{
    float sums[8] = {0}, sum = 0;
    int i = 0;
    for (; i + 8 <= count; i += 8)
        for (int j = 0; j < 8; j++)
            sums[j] += distance ? (x[i + j] - y[i + j]) * (x[i + j] - y[i + j]) : x[i + j] * y[i + j];
    for (; i < count; i++)
        sum += distance ? (x[i] - y[i]) * (x[i] - y[i]) : x[i] * y[i];
    for (int j = 0; j < 8; j++)
        sum += sums[j];
    return sum;
}

/* Whether a vector has a faint element. `known` holds 0 at first, and then the answer plus 1. */
OP_FUNCTION bool knn_has_faint(const float *x, int count, int *known)
{
    if (!*known) {
        int faint = 0, whole = count & ~7; /* so that the first loop becomes vector instructions */
        for (int i = 0; i < whole; i++)
            faint |= knn_is_faint(x[i]);
        for (int i = whole; i < count; i++)
            faint |= knn_is_faint(x[i]);
        *known = 1 + faint;
    }
    return *known > 1;
}

OP_FUNCTION float knn_squares(const float *x, int count, int *known)
{
    float sum = knn_terms(x, x, count, false);
    return sum == 0 && knn_has_faint(x, count, known) ? KNN_DOUBTFUL : sum;
}

/* Fills the block's sums and squares. */
OP_FUNCTION void knn_measure(const struct op_fields *op, const struct knn_block *block)
{
    bool half = op->data_dtype == OP_F16;
    int count = block->columns, queries_known[KNN_MAX_BATCH] = {0};
    float widened[KNN_MAX_WIDTH];
    OP_EACH (row, 0, block->rows) {
        long long at = (block->first_row + row) * op->d + block->first_column;
        for (int i = 0; half && i < count; i++)
            widened[i] = op_from_f16(((const unsigned short *)op->data)[at + i]);
        const float *x = half ? widened : (const float *)op->data + at;
        int row_known = half;
        if (op->metric == metric_cosine)
            block->row_squares[row] = knn_squares(x, count, &row_known);
        for (int i = 0; i < block->queries; i++) {
            const float *y = op->query + (block->first_query + i) * op->d + block->first_column;
            if (op->metric == metric_cosine && row == 0)
                block->query_squares[i] = knn_squares(y, count, &queries_known[i]);
            float sum =
                op->metric == metric_l2 ? knn_terms(x, y, count, true) : knn_terms(x, y, count, false);
            if (sum == 0 &&
                (knn_has_faint(x, count, &row_known) || knn_has_faint(y, count, &queries_known[i])))
                sum = KNN_DOUBTFUL;
            block->sums[i * op->rows + row] = sum;
        }
    }
}

/* How many children of a node one thread takes in a row. */
#define KNN_RUN KNN_FAN

OP_FUNCTION void knn_raise(unsigned *node, int child, unsigned key)
{
    if (child == 0 || key < *node)
        *node = key;
}

#endif
