/* Bounds a row's score from a product of 11-bit numbers, as tensor cores make it. Any thread of a team.
 *
 * A query y is coded as y / |y|, times KNN_CODE_SCALE and rounded to 11 bits. Its product with a row x then
 * gives x . y / |y| to within e |x|, by Cauchy-Schwarz, where e is the sum of
 *
 *     2^-11     for rounding the query;
 *     2^-10     if the row is f32, for cutting it to 11 bits;
 *     d 2^-22   for adding in f32, with truncation and in any order, and for the row's squares X;
 *     2^-14     for all other rounding, that of the exact score included, which is some 200 additions deep.
 *
 * A cost orders one query's rows as their scores do, lowest first. With p for that product, and 2 |x| |y| <=
 * X + |y|^2, a row's exact cost is
 *
 *     cosine    -p / |x|           to within e
 *     dot       -p                 to within e |x|
 *     l2        -p + X / (2 |y|)   to within e X / (2 |y|) + e |y| / 2
 *
 * This needs squares from 2^-80 to 2^80. Any other row or query gets infinite bounds, and so is scored
 * exactly. */
#ifndef KERNELS_OPS_KNN_SIEVE_H
#define KERNELS_OPS_KNN_SIEVE_H

#include "kernels/ops/knn/wave.h"

/* Keeps a code's small elements clear of f16's subnormal numbers. */
#define KNN_CODE_SCALE 0x1p14F
/* The queries that meet a row together, the rows of a strip, and the most strips in a tile. */
#define KNN_SET 64
#define KNN_STRIP 16
#define KNN_MAX_STRIPS 32

/* Of a query. */
struct knn_note {
    float weight;    /* of a row's `low` and `high` */
    float margin;    /* twice the query's own part of the error */
    unsigned bound;  /* at least k rows are known to cost no more */
    int chosen;      /* nodes in its list, or -1 while it is crowded: more have passed than the list holds */
    int any_crowded; /* in the wave's first note */
};

struct knn_row_terms {
    float scale, low, high;
};

/* A tile of the sieve, in fast memory: `op->span` rows against a set of queries. */
struct knn_patch {
    long long first_row;
    int first_slot, rows, queries;
    /* The least bounds of each strip's rows. The odd length spreads a query's over the banks. */
    float low[KNN_MAX_STRIPS][KNN_SET + 1], high[KNN_MAX_STRIPS][KNN_SET + 1];
};

OP_FUNCTION struct knn_note *knn_note(const struct op_fields *op, int slot)
{
    return (struct knn_note *)op->notes + slot;
}

/* The words of one query's room in `op->codes`. */
OP_FUNCTION int knn_code_words(const struct op_fields *op)
{
    return ((int)op->d + 15) / 16 * 16;
}

/* To the nearest number of 11 bits. */
OP_FUNCTION float knn_round(float x)
{
    return op_f32_from_bits((op_f32_bits(x) + 0x1000U) & ~0x1fffU);
}

OP_FUNCTION float knn_error(const struct op_fields *op)
{
    return 0x1p-11F + (op->data_dtype == OP_F16 ? 0 : 0x1p-10F) + (float)(int)op->d * 0x1p-22F + 0x1p-14F;
}

OP_FUNCTION bool knn_can_bound(float squares)
{
    return squares >= 0x1p-80F && squares <= 0x1p80F;
}

/* The squares of an f16 row are zero only if it is. Those of a row with a NaN give bounds that fminf passes
 * over. */
OP_FUNCTION struct knn_row_terms knn_row_terms(const struct op_fields *op, float squares)
{
    float error = knn_error(op), inverse = squares == 0 ? 0 : KNN_RSQRT(squares);
    float centre = op->metric == metric_l2 ? squares : 0 * squares;
    float slack = error * (op->metric == metric_l2    ? squares
                           : op->metric == metric_dot ? squares * inverse
                                                      : 1);
    struct knn_row_terms terms = {(op->metric == metric_cosine ? inverse : 1) * (-1 / KNN_CODE_SCALE),
                                  centre - slack, centre + slack};
    if (squares == squares && !knn_can_bound(squares) && !(squares == 0 && op->data_dtype == OP_F16)) {
        terms.scale = 0;
        terms.low = -OP_INFINITY;
        terms.high = OP_INFINITY;
    }
    return terms;
}

/* Lowers `low` and `high` to a row's bounds. */
OP_FUNCTION void knn_bound_row(struct knn_row_terms terms, float weight, float product, float *low,
                               float *high)
{
    float cost = fminf(product * terms.scale, 0x1p100F); /* a NaN must not hide infinite bounds */
    *low = fminf(*low, terms.low * weight + cost);
    *high = fminf(*high, terms.high * weight + cost);
}

#endif
