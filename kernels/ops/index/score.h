/* What a score is. It is summed in f64, where no finite input overflows, in one order on every back end. It
 * is then rounded to the 24 bits that the caller sees, so that scores which look equal are a tie. */

struct score_sums {
    double sum, square;
};

/* Calls a function with its first two arguments as constants. */
#define SCORE_FOR_FORM(function, is_f16, is_l2, ...)                                                         \
    ((is_f16)  ? (is_l2) ? function(true, true, __VA_ARGS__) : function(true, false, __VA_ARGS__)            \
      : (is_l2) ? function(false, true, __VA_ARGS__)                                                         \
               : function(false, false, __VA_ARGS__))

/* A product of two f32 is exact in f64, so only the square of a difference must be kept from fusing. */
OP_FUNCTION void score_add(double *sum, double *square, bool is_l2, double x, double q)
{
#if OP_ON_CARD
    double distance = __dmul_rn(x - q, x - q);
#else
    double distance = (x - q) * (x - q);
#endif
    if (is_l2) {
        *sum += distance;
    } else {
        *sum += x * q;
        *square += x * x;
    }
}

OP_FUNCTION double score_of(unsigned metric, struct score_sums sums, double query_square)
{
    union op_chunk score;
    double squares = sums.square * query_square;
    score.f64[0] = metric == INDEX_L2    ? 0 - sums.sum
                   : metric == INDEX_DOT ? sums.sum
                   : squares == 0        ? 0
                                         : sums.sum / sqrt(squares);
    if (score.f64[0] == score.f64[0])
        score.u64[0] = (score.u64[0] + 0xfffffffU + (score.u64[0] >> 29 & 1)) >> 29 << 29;
    return score.f64[0];
}

OP_FUNCTION bool hit_is_before(struct index_hit a, struct index_hit b)
{
    return (a.score > b.score) | ((a.score == b.score) & (a.id < b.id));
}
