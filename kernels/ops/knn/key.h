/* Turns a score into a key of 32 bits, where lower is better, and back. Any thread of a team. */
#ifndef KERNELS_OPS_KNN_KEY_H
#define KERNELS_OPS_KNN_KEY_H

/* The key of a row that is never returned. */
#define KNN_NONE 0xffffffffU
/* The key of a score of zero, and the range in which the distance from it counts the steps of an f32. */
#define KNN_ZERO 0x80000000U
#define KNN_FINE_FIRST 0x20000000U
#define KNN_FINE_END 0x60000000U
#define KNN_DOUBTFUL 0x1p-120F

/* Scores of finite input run from 2^-298 to past 2^256, and all must keep their order in 32 bits. So a key is
 * KNN_ZERO plus or minus a magnitude: a float with the 24 significant bits of an f32 from 2^-64 to 2^64, and
 * with 22 for a factor of 2^256 on either side. */
OP_FUNCTION unsigned knn_key(unsigned magnitude, bool negative, long long metric)
{
    return negative == (metric == metric_l2) ? KNN_ZERO - magnitude : KNN_ZERO + magnitude;
}

/* For zero, or a size from 2^-64 to 2^64. */
OP_FUNCTION unsigned knn_fine_magnitude(float score)
{
    return score == 0 ? 0 : op_f32_bits(fabsf(score)) - ((127U - 64) << 23) + KNN_FINE_FIRST;
}

OP_FUNCTION unsigned knn_magnitude(double score)
{
    union op_chunk size;
    size.f64[0] = fmin(fabs(score), 0x1p319);
    unsigned coarse = (unsigned)(size.u64[0] >> 31);
    return size.f64[0] < 0x1p-320  ? 0
           : size.f64[0] < 0x1p-64 ? coarse - ((1023U - 320) << 21)
           : size.f64[0] < 0x1p64  ? knn_fine_magnitude((float)score)
                                   : coarse - ((1023U + 64) << 21) + KNN_FINE_END;
}

/* A score that is beyond f32 comes out as an infinity or a zero. */
OP_FUNCTION float knn_score(unsigned key, long long metric)
{
    unsigned magnitude = key < KNN_ZERO ? KNN_ZERO - key : key - KNN_ZERO;
    float size = op_f32_from_bits(magnitude - KNN_FINE_FIRST + ((127U - 64) << 23));
    if (magnitude < KNN_FINE_FIRST || magnitude >= KNN_FINE_END) {
        union op_chunk wide;
        wide.u64[0] = magnitude < KNN_FINE_FIRST ? magnitude + ((1023U - 320) << 21)
                                                 : magnitude - KNN_FINE_END + ((1023U + 64) << 21);
        wide.u64[0] <<= 31;
        size = (float)wide.f64[0];
    }
    return (key < KNN_ZERO) == (metric == metric_l2) ? 0 - size : size;
}

/* Whether a sum is zero or of a size in this range, with no branch. */
OP_FUNCTION bool knn_is_within(float sum, float low, float end)
{
    return (sum == 0) | ((fabsf(sum) >= low) & (fabsf(sum) < end));
}

/* Sums are f32, and one that has left the range where f32 is good enough is done again in f64. */
OP_FUNCTION bool knn_is_sound(float sum)
{
    return knn_is_within(sum, 0x1p-100F, OP_INFINITY);
}

/* A sum of zero may have lost all its terms to underflow, but spare rows, sparse data and exact matches give
 * too many zeros to do them all again. Terms vanish only if the row or the query has a faint element: one
 * that is below 2^-50 but not zero, as no f16 is. Such a sum becomes KNN_DOUBTFUL, which is not sound. */
OP_FUNCTION bool knn_is_faint(float x)
{
    return 2 * op_f32_bits(x) - 1 < ((127U - 50) << 24) - 1;
}

#endif
