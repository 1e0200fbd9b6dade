/* The scan of codes and the sums of a score on the cpu back end. Each is compiled with and without AVX2. */

#define CPU_SUMS 32

OP_FUNCTION int cpu_multiply(const signed char *p, const signed char *y, unsigned pitch)
{
    int product = 0;
    for (unsigned long i = 0; i < (pitch & ~(INDEX_STEP_BYTES - 1)); i++)
        product += p[i] * y[i];
    return product;
}

#ifdef __x86_64__
#include <immintrin.h>

#define CPU_WIDE __attribute__((target("avx2")))
#define CPU_IS_WIDE __builtin_cpu_supports("avx2")

/* No code is -128, so one can take the other's sign, and two products fit 16 bits. */
CPU_WIDE static inline int cpu_multiply_widely(const signed char *p, const signed char *y, unsigned pitch)
{
    __m256i sums = _mm256_setzero_si256();
#pragma GCC unroll 2
    for (unsigned long i = 0; i < pitch; i += sizeof sums) {
        __m256i a = _mm256_loadu_si256((const void *)(p + i)), b = _mm256_loadu_si256((const void *)(y + i));
        __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(a), _mm256_sign_epi8(b, a));
        sums = _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
    }
    __m128i four = _mm_add_epi32(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1));
    __m128i two = _mm_add_epi32(four, _mm_srli_si128(four, 8));
    return _mm_cvtsi128_si32(_mm_add_epi32(two, _mm_srli_si128(two, 4)));
}
#else
#define CPU_WIDE
#define CPU_IS_WIDE true
#define cpu_multiply_widely cpu_multiply
#endif

OP_FUNCTION void cpu_scan_plainly(const struct index_scan *scan, unsigned group, bool is_wide)
{
    const struct index_store *store = &scan->store;
    unsigned first = group * scan->group_rows, end = index_min(first + scan->group_rows, store->rows);
    char *block = row_block(store, first);
    for (unsigned number = 0; number < scan->count; number++) {
        const struct index_query *query = query_at(scan, number);
        const signed char *p = query_code(scan, number, 0);
        struct index_top top = {BOUND_NONE, BOUND_NONE};
        for (unsigned row = first; row < end; row++) {
            if (scan->has_ranges && !row_is_in_ranges(store, block, row, query))
                continue;
            const signed char *y = row_code(store, block, row, 0);
            int product =
                is_wide ? cpu_multiply_widely(p, y, store->pitch) : cpu_multiply(p, y, store->pitch);
            float bound =
                bound_naming(bound_of(query->terms, *row_terms(store, block, row), product), row - first);
            if (bound > top.second)
                top = top_merge(top, (struct index_top){bound, BOUND_NONE});
        }
        query_tops(scan, number)[group] = top;
    }
}

OP_FUNCTION void cpu_add(double *sums, double *squares, bool is_f16, bool is_l2, const char *x,
                         const double *q, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        score_add(&sums[i], &squares[i], is_l2, vector_element(is_f16, x, i), q[i]);
}

/* In the order of a card's squad, so that both give the same bits. */
OP_FUNCTION double cpu_total(double *sums)
{
    for (unsigned lane = 0; lane < CPU_SUMS / 4; lane++)
        sums[lane] = (sums[4 * lane] + sums[4 * lane + 1]) + (sums[4 * lane + 2] + sums[4 * lane + 3]);
    for (unsigned distance = CPU_SUMS / 8; distance; distance /= 2)
        for (unsigned lane = 0; lane < distance; lane++)
            sums[lane] += sums[lane + distance];
    return sums[0];
}

OP_FUNCTION struct score_sums cpu_sum_plainly(bool is_f16, bool is_l2, const char *x, const double *q,
                                              unsigned dims)
{
    double sums[CPU_SUMS] = {0}, squares[CPU_SUMS] = {0};
    for (; dims >= CPU_SUMS; dims -= CPU_SUMS, q += CPU_SUMS, x += CPU_SUMS * (is_f16 ? 2 : 4))
        cpu_add(sums, squares, is_f16, is_l2, x, q, CPU_SUMS);
    cpu_add(sums, squares, is_f16, is_l2, x, q, dims);
    return (struct score_sums){cpu_total(sums), cpu_total(squares)};
}

CPU_WIDE static void cpu_scan_widely(const struct index_scan *scan, unsigned group)
{
    cpu_scan_plainly(scan, group, true);
}

CPU_WIDE static struct score_sums cpu_sum_widely(bool is_f16, bool is_l2, const char *x, const double *q,
                                                 unsigned dims)
{
    return SCORE_FOR_FORM(cpu_sum_plainly, is_f16, is_l2, x, q, dims);
}

OP_FUNCTION void scan_groups(const struct index_scan *scan, void *shared, unsigned first, unsigned count)
{
    (void)shared;
    INDEX_EACH (i, count) {
        if (CPU_IS_WIDE)
            cpu_scan_widely(scan, first + i);
        else
            cpu_scan_plainly(scan, first + i, false);
    }
}

OP_FUNCTION struct score_sums score_sum(bool is_f16, bool is_l2, const char *x, const double *q,
                                        unsigned dims)
{
    return CPU_IS_WIDE ? cpu_sum_widely(is_f16, is_l2, x, q, dims)
                       : cpu_sum_plainly(is_f16, is_l2, x, q, dims);
}
