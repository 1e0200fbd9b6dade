/* The products of rows of weights with vectors, for a layer at a small batch. Run by a card's teams.
 *
 * A quad is four rows of weights that meet the same vector: neighbouring outputs, or the gates of one unit.
 * Eight threads take one segment of a quad, and leave four partial sums in fast memory. After a barrier, the
 * op adds those up. So even a few outputs keep a whole team busy, and the order of a sum depends only on the
 * length of its row, however the items are shared out.
 *
 * Here every instruction is latency, so the op's signature works out what it can:
 *   span      the elements in a segment: two 16-byte chunks for each thread, or more in a very long row
 *   segments  in a quad
 *   inverse   2^20 / segments, rounded up, since a card has no instruction that divides
 *   batch     the quads between two barriers, with a thread for each row and room for all their sums */
#ifndef KERNELS_OPS_NN_PRODUCT_H
#define KERNELS_OPS_NN_PRODUCT_H

#include "kernels/ops/nn/kept.h"
#include "kernels/ops/nn/trade.h"

#define NN_LANES 8U

/* A way of running a tile that has the registers to itself. In one function with the others, the compiler
 * spills theirs on the shortest way too. Its name is seen by the linker, so NN_OWN, which the op defines,
 * makes it unique. */
#if OP_ON_CARD
#define NN_WAY(name, call)                                                                                   \
    OP_INNER_CONVENTION extern "C" __device__ __noinline__ void name(const struct op_fields *op,             \
                                                                     struct op_tile *tile)                   \
    {                                                                                                        \
        __builtin_assume(__isShared(op));                                                                    \
        __builtin_assume(__isShared(tile));                                                                  \
        call;                                                                                                \
    }
#else
#define NN_WAY(name, call)                                                                                   \
    OP_FUNCTION void name(const struct op_fields *op, struct op_tile *tile)                                  \
    {                                                                                                        \
        call;                                                                                                \
    }
#endif

/* Four rows of weights and their vector. Only the elements from `low` up to `high` count. */
struct nn_quad {
    const void *w;
    unsigned first, pitch; /* in elements */
    unsigned last_row;     /* which stands in for any behind it */
    const float *x;
    int origin; /* the index in x of the vector's element 0, which may lie outside x */
    unsigned low, high;
    unsigned segment;
};

/* Quads that are numbered one after another. */
struct nn_range {
    unsigned first, count;
};

/* One thread's part of a segment: a chunk of each row, and every NN_LANES-th behind it. */
struct nn_lane {
    const char *rows[4];
    const float *x;
    unsigned at, low, end; /* in elements of the vector */
    unsigned whole;        /* how many of its first chunks count in full, with x aligned and w kept */
};

OP_FUNCTION unsigned nn_lesser(unsigned a, unsigned b)
{
    return a < b ? a : b;
}

/* Of the batch, for one of its segments. */
OP_FUNCTION unsigned nn_quad_number(const struct op_fields *op, unsigned segment)
{
    return segment * (unsigned)op->inverse >> 20;
}

OP_FUNCTION float nn_weight(const void *weights, bool half, long long index)
{
    return half ? op_from_f16(((const unsigned short *)weights)[index]) : ((const float *)weights)[index];
}

OP_FUNCTION float nn_unpack(union op_chunk w, bool half, unsigned index)
{
    return half ? op_from_f16((unsigned short)(w.u32[index / 2] >> index % 2 * 16)) : w.f32[index];
}

/* `half` is whether the weights are f16. It is a constant at each call, here and below. */
OP_FUNCTION struct nn_lane nn_aim(const struct op_fields *op, const struct nn_quad *quad, bool half,
                                  unsigned number)
{
    unsigned each = half ? 8 : 4, span = (unsigned)op->span, start = quad->segment * span;
    struct nn_lane lane;
    lane.at = start + number * each;
    lane.low = quad->low;
    lane.end = nn_lesser(quad->high, start + span);
    lane.x = quad->x + (quad->origin + (int)lane.at);
    OP_UNROLL
    for (unsigned row = 0; row < 4; row++)
        lane.rows[row] =
            (const char *)quad->w +
            (16ULL / each) * (quad->first + lane.at + nn_lesser(row, quad->last_row) * quad->pitch);
    lane.whole =
        nn_can_keep(lane.rows[0]) && quad->origin % 4 == 0 && lane.at >= lane.low && lane.at < lane.end
            ? (lane.end - lane.at + (NN_LANES - 1) * each) / (NN_LANES * each)
            : 0;
    return lane;
}

OP_FUNCTION void nn_add_chunk(const struct nn_lane *lane, bool half, bool whole, unsigned chunk,
                              float sums[4])
{
    union op_chunk w[4], x[2];
    unsigned each = half ? 8 : 4, ahead = chunk * NN_LANES * each;
    bool counts[8];
    OP_UNROLL
    for (unsigned row = 0; row < 4; row++)
        w[row] = whole ? nn_load_kept(lane->rows[row], chunk * NN_LANES)
                       : op_load(lane->rows[row], chunk * NN_LANES);
    OP_UNROLL
    for (unsigned i = 0; i < each; i++) {
        counts[i] = whole || (lane->at + ahead + i >= lane->low && lane->at + ahead + i < lane->end);
        if (!whole)
            x[i / 4].f32[i % 4] = counts[i] ? lane->x[ahead + i] : 0;
        else if (i % 4 == 0)
            x[i / 4] = op_load(lane->x + ahead, i / 4);
    }
    OP_UNROLL
    for (unsigned i = 0; i < 4 * each; i++)
        if (counts[i / 4])
            sums[i % 4] += nn_unpack(w[i % 4], half, i / 4) * x[i / 16].f32[i / 4 % 4];
}

OP_FUNCTION void nn_add_lane(const struct nn_lane *lane, bool half, float sums[4])
{
    unsigned chunk = 0, apart = NN_LANES * (half ? 8 : 4);
    if (__builtin_expect(lane->whole >= 2, 1)) {
        nn_add_chunk(lane, half, true, chunk++, sums);
        nn_add_chunk(lane, half, true, chunk++, sums);
    }
    OP_NO_UNROLL
    for (; __builtin_expect(lane->at + chunk * apart < lane->end, 0); chunk++) {
        if (chunk < lane->whole)
            nn_add_chunk(lane, half, true, chunk, sums);
        else
            nn_add_chunk(lane, half, false, chunk, sums);
    }
}

/* The op's own: says which quad and which of its segments is segment `i` of the batch from quad `first`.
 * `one` is whether x is a single vector, and a constant at each call. */
OP_FUNCTION struct nn_quad nn_find(const struct op_fields *op, unsigned first, unsigned i, bool one);

#if OP_ON_CARD

/* Each shuffle halves both the lanes that hold a sum and the sums of a lane. */
OP_FUNCTION void nn_leave_sums(const float sums[4], unsigned number, float *partial)
{
    bool upper = number & 4, odd = number & 2;
    float even_row = (upper ? sums[2] : sums[0]) + __shfl_xor_sync(~0U, upper ? sums[0] : sums[2], 4);
    float odd_row = (upper ? sums[3] : sums[1]) + __shfl_xor_sync(~0U, upper ? sums[1] : sums[3], 4);
    float sum = (odd ? odd_row : even_row) + __shfl_xor_sync(~0U, odd ? even_row : odd_row, 2);
    *partial = sum + __shfl_xor_sync(~0U, sum, 1);
}

/* Leaves the sums of `count` segments. A warp's groups of lanes turn together, so the last segment may
 * repeat. */
OP_FUNCTION void nn_multiply(const struct op_fields *op, struct op_tile *tile, unsigned first, unsigned count,
                             bool half, bool one, bool awaits)
{
    unsigned number = (unsigned)op_thread() % NN_LANES, own = (unsigned)op_thread() / NN_LANES, i = 0;
    struct nn_lane lane;
    bool works = (own & ~3U) < count;
    if (works) {
        struct nn_quad quad = nn_find(op, first, i = nn_lesser(own, count - 1), one);
        lane = nn_aim(op, &quad, half, number);
    }
    if (awaits)
        nn_await(tile);
    OP_NO_UNROLL
    while (works) {
        float sums[4] = {0, 0, 0, 0};
        nn_add_lane(&lane, half, sums);
        nn_leave_sums(sums, number, (float *)op_shared(tile) + 4 * i + number / 2);
        own += OP_WIDTH / NN_LANES;
        if (__builtin_expect((own & ~3U) >= count, 1))
            break;
        struct nn_quad quad = nn_find(op, first, i = nn_lesser(own, count - 1), one);
        lane = nn_aim(op, &quad, half, number);
    }
}

#else /* Fibres have no shuffles, so one thread plays all the lanes. */

OP_FUNCTION void nn_multiply(const struct op_fields *op, struct op_tile *tile, unsigned first, unsigned count,
                             bool half, bool one, bool awaits)
{
    if (awaits)
        nn_await(tile);
    OP_EACH (i, 0, count) {
        struct nn_quad quad = nn_find(op, first, (unsigned)i, one);
        float *sums = (float *)op_shared(tile) + 4 * i;
        sums[0] = sums[1] = sums[2] = sums[3] = 0;
        for (unsigned number = 0; number < NN_LANES; number++) {
            struct nn_lane lane = nn_aim(op, &quad, half, number);
            nn_add_lane(&lane, half, sums);
        }
    }
}

#endif

/* Adds up the partial sums of one row. */
OP_FUNCTION float nn_add_row(const float *partials, unsigned segments)
{
    float sum = 0;
    OP_NO_UNROLL
    for (unsigned first = 0; first < segments; first += 8, partials += 32) {
        float parts[8];
        OP_UNROLL
        for (unsigned i = 0; i < 8; i++)
            parts[i] = i < segments - first ? partials[4 * i] : 0;
        sum +=
            ((parts[0] + parts[1]) + (parts[2] + parts[3])) + ((parts[4] + parts[5]) + (parts[6] + parts[7]));
    }
    return sum;
}

/* The same for a whole quad. */
OP_FUNCTION union op_chunk nn_add_quad(const float *partials, unsigned segments, union op_chunk sums)
{
    OP_NO_UNROLL
    for (unsigned first = 0; first < segments; first += 4, partials += 16) {
        OP_UNROLL
        for (unsigned i = 0; i < 4; i++) {
            union op_chunk part = {{0, 0, 0, 0}};
            if (i < segments - first)
                part = op_load(partials, i);
            OP_UNROLL
            for (int row = 0; row < 4; row++)
                sums.f32[row] += part.f32[row];
        }
    }
    return sums;
}

#endif
