/* The sieve's products on tensor cores. A warp takes a strip of rows straight from memory, 64 bytes of each
 * at a time. A set's codes are too large for fast memory, and come from the SM's cache. Run by a card's
 * teams. */
#ifndef KERNELS_OPS_KNN_ESTIMATE_CARD_H
#define KERNELS_OPS_KNN_ESTIMATE_CARD_H

#include "kernels/ops/knn/sieve.h"

/* The operands of 16 queries that a set has. */
#define KNN_OPERANDS (KNN_SET / 16)

/* A code has the dtype of the rows, and a set's are laid out as the lanes of a warp read them: by 64 bytes of
 * the row, the half of a lane's chunk, the operand, and the lane. */
OP_FUNCTION void knn_write_code(const struct op_fields *op, int slot, const float *query, float scale)
{
    bool half = op->data_dtype == OP_F16;
    int member = slot % KNN_SET, words = (int)op->d >> half;
    unsigned *codes = (unsigned *)op->codes + (slot - member) * knn_code_words(op);
    OP_NO_UNROLL
    for (int word = op_thread(); word < (words + 15) / 16 * 16; word += OP_WIDTH) {
        unsigned bits = 0;
        if (word < words && scale != 0)
            bits = half ? op_to_f16(query[2 * word] * scale) |
                              (unsigned)op_to_f16(query[2 * word + 1] * scale) << 16
                        : op_f32_bits(knn_round(query[word] * scale));
        int operand = (word / 16 * 2 + word / 2 % 2) * KNN_OPERANDS + member / 16;
        codes[(operand * 32 + member % 8 * 4 + word / 4 % 4) * 4 + word % 2 * 2 + member / 8 % 2] = bits;
    }
}

#if __CUDA_ARCH__ < 800

/* Without the instructions, every row passes. */
OP_FUNCTION void knn_estimate(const struct op_fields *op, struct knn_patch *patch, bool half)
{
    OP_EACH (i, 0, KNN_MAX_STRIPS * KNN_SET) {
        patch->low[i / KNN_SET][i % KNN_SET] = -OP_INFINITY;
        patch->high[i / KNN_SET][i % KNN_SET] = OP_INFINITY;
    }
}

#else

#define KNN_MMA(shape, type, sums, codes, first, second)                                                     \
    asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "  \
        "{%8, %9}, {%0, %1, %2, %3};"                                                                        \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                         \
        : "r"(codes.u32[0]), "r"(codes.u32[1]), "r"(codes.u32[2]), "r"(codes.u32[3]), "r"(first),            \
          "r"(second))

/* Read anew at each call, so that nothing made of it waits in a register. */
OP_FUNCTION int knn_lane(void)
{
    int lane;
    asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane) : : "memory");
    __builtin_assume(lane >= 0 && lane < 32);
    return lane;
}

/* Leaves the SM's cache to the codes. Further prefetching is slower on an H100 and an H200. */
OP_FUNCTION union op_chunk knn_stream(const char *at, bool wanted)
{
    union op_chunk chunk = {};
    if (wanted)
        asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(chunk.u32[0]), "=r"(chunk.u32[1]), "=r"(chunk.u32[2]), "=r"(chunk.u32[3])
                     : "l"(at));
    return chunk;
}

OP_FUNCTION float knn_add_squares(float sum, union op_chunk chunk, bool half)
{
    OP_UNROLL
    for (int i = 0; i < 4 << half; i++) {
        float x = half ? op_from_f16(chunk.u32[i / 2] >> i % 2 * 16) : chunk.f32[i];
        sum = fmaf(x, x, sum);
    }
    return sum;
}

/* Four neighbouring lanes read a row of each eight. They end with the products of two queries of each
 * operand, and each of them with those of two rows of each eight. */
OP_FUNCTION void knn_multiply(const struct op_fields *op, const struct knn_patch *patch, int strip, bool half,
                              float products[2][KNN_OPERANDS][4], float squares[2])
{
    int lane = knn_lane(), bytes = (int)op->d * (half ? 2 : 4);
    int row = min(strip * KNN_STRIP + lane / 4, patch->rows - 1);
    unsigned apart = row + 8 < patch->rows ? 8 * bytes : 0;
    const char *at = (const char *)op->data + (patch->first_row + row) * bytes + lane % 4 * 16;
    const float *codes = op->codes + patch->first_slot * knn_code_words(op) + 4 * lane;
    __builtin_assume(__isGlobal(codes));
    OP_NO_UNROLL
    for (int left = bytes - lane % 4 * 16; __any_sync(~0U, left > 0); left -= 64) {
        union op_chunk rows[2] = {knn_stream(at, left > 0), knn_stream(at + apart, left > 0)};
        OP_UNROLL
        for (int i = 0; i < 2 * KNN_OPERANDS; i++) {
            union op_chunk operand = op_load(codes, 32 * i);
            int word = i / KNN_OPERANDS * 2;
            OP_UNROLL
            for (int eight = 0; eight < 2; eight++) {
                float *sums = products[eight][i % KNN_OPERANDS];
                if (half)
                    KNN_MMA("m16n8k16", "f16", sums, operand, rows[eight].u32[word],
                            rows[eight].u32[word + 1]);
                else
                    KNN_MMA("m16n8k8", "tf32", sums, operand, rows[eight].u32[word],
                            rows[eight].u32[word + 1]);
            }
        }
        OP_UNROLL
        for (int eight = 0; eight < 2; eight++)
            squares[eight] = knn_add_squares(squares[eight], rows[eight], half);
        at += 64;
        codes += 16 * KNN_SET;
    }
}

/* Rows past the end of the matrix repeat one of its last node. */
OP_FUNCTION void knn_estimate(const struct op_fields *op, struct knn_patch *patch, bool half)
{
    OP_NO_UNROLL
    for (int strip = op_thread() / 32; strip / 2 * KNN_FAN < patch->rows; strip += OP_WIDTH / 32) {
        float products[2][KNN_OPERANDS][4] = {}, squares[2] = {};
        knn_multiply(op, patch, strip, half, products, squares);

        int lane = knn_lane();
        struct knn_row_terms terms[4];
        /* Even lanes work out the terms of their row of the first eight, and odd ones of the second. */
        float sum = squares[0], other = squares[1];
        sum = (lane % 2 ? other : sum) + __shfl_xor_sync(~0U, lane % 2 ? sum : other, 1);
        struct knn_row_terms own = knn_row_terms(op, sum + __shfl_xor_sync(~0U, sum, 2));
        OP_UNROLL
        for (int row = 0; row < 4; row++) {
            int from = lane % 4 * 8 + row % 2 * 4 + row / 2;
            terms[row] = {__shfl_sync(~0U, own.scale, from), __shfl_sync(~0U, own.low, from),
                          __shfl_sync(~0U, own.high, from)};
        }
        const struct knn_note *notes = knn_note(op, patch->first_slot + lane / 4);
        float *bounds = (lane % 2 ? patch->high : patch->low)[strip] + lane / 4;
        OP_UNROLL
        for (int i = 0; i < 2 * KNN_OPERANDS; i++) {
            float weight = notes[8 * i].weight, low = OP_INFINITY, high = OP_INFINITY;
            OP_UNROLL
            for (int row = 0; row < 4; row++)
                knn_bound_row(terms[row], weight, products[row / 2][i / 2][i % 2 * 2 + row % 2], &low, &high);
            /* Even lanes gather the low bounds, and odd ones the high. */
            float least = fminf(lane % 2 ? high : low, __shfl_xor_sync(~0U, lane % 2 ? low : high, 1));
            least = fminf(least, __shfl_xor_sync(~0U, least, 2));
            if (lane % 4 < 2)
                bounds[8 * i] = least;
        }
    }
}

#endif
#endif
