/* heat: explicit diffusion along a rod whose ends stay fixed. Run by the worker's teams.
 *
 * A pass does many iterations without touching memory. It cuts the rod into strips of 384 cells that overlap:
 * each iteration spoils one more cell at both edges of a strip, so `halo` cells there are thrown away. A tile
 * is 16 strips, one for each warp. Passes go from t to spare and back, so there is an even number of them,
 * unless the rod is a lone tile, which works in place. */
//: summary each iteration, t[i] += alpha (t[i+1] - 2 t[i] + t[i-1]); both ends stay fixed
//: inout t f32 [n]
//: steer alpha f32 from 0 to 0.5
//: param iterations i64 = 1 from 0
//: let halo = min(56, 4 * ceil(min(iterations, 56), 4))
//: let kept = 384 - 2 * halo
//: let lone = n <= 16 * kept
//: let passes = lone ? ceil(iterations, 56) : 2 * ceil(iterations, 2 * 56)
//: let fused = iterations / max(passes, 1)
//: let longer = iterations % max(passes, 1)
//: scratch spare f32 [lone ? 0 : n]
//: step diffuse over n > 2 ? n : 0 by 16 * kept times passes

#define HEAT_STRIP 384

#if OP_ON_CARD

/* Neighbouring cells that a thread holds in registers. */
#define HEAT_CELLS (HEAT_STRIP / 32)

/* Bit i of `fixed` holds cell i still. */
OP_FUNCTION void heat_iterate(float *cells, float alpha, unsigned fixed)
{
    float last_rise = __shfl_down_sync(~0U, cells[0], 1) - cells[HEAT_CELLS - 1];
    float before = __shfl_up_sync(~0U, last_rise, 1);
    OP_UNROLL
    for (int i = 0; i < HEAT_CELLS; i++) {
        float rise = i + 1 < HEAT_CELLS ? cells[i + 1] - cells[i] : last_rise;
        if (!(fixed >> i & 1))
            cells[i] = fmaf(alpha, rise - before, cells[i]);
        before = rise;
    }
}

OP_FUNCTION void heat_pass(const struct op_fields *op, const struct op_tile *tile, const float *from,
                           float *to, int iterations)
{
    /* Cells are numbered from the start of the tile. `end` is the rod's, or else some way past the tile. */
    int halo = (int)op->halo, kept = (int)op->kept, begin = tile->begin ? -halo : 0;
    int end = (int)min(op->n - tile->begin, 32LL * HEAT_STRIP);
    int strip = op_thread() / 32 * kept, first = strip - halo + op_thread() % 32 * HEAT_CELLS;
    from += tile->begin;
    to += tile->begin;

    float cells[HEAT_CELLS], alpha = op->alpha;
    OP_UNROLL
    for (int i = 0; i < HEAT_CELLS; i += 4) {
        union op_chunk chunk = {{0, 0, 0, 0}};
        if (first + i >= begin && first + i < end)
            chunk = op_load(from + first + i, 0);
        OP_UNROLL
        for (int j = 0; j < 4; j++)
            cells[i + j] = chunk.f32[j];
    }
    if (op->lone)
        op_sync();
    if (strip >= end)
        return;

    /* What lies beyond an end is rubbish, which the fixed cell keeps out. */
    unsigned fixed = 0;
    if (begin == 0 && first <= 0 && first > -HEAT_CELLS)
        fixed |= 1U << -first;
    if (first < end && first + HEAT_CELLS >= end)
        fixed |= 1U << (end - 1 - first);
    if (__any_sync(~0U, fixed)) {
        OP_NO_UNROLL
        for (int i = 0; i < iterations; i++)
            heat_iterate(cells, alpha, fixed);
    } else {
#pragma unroll 4
        for (int i = 0; i < iterations; i++)
            heat_iterate(cells, alpha, 0);
    }

    OP_UNROLL
    for (int i = 0; i < HEAT_CELLS; i += 4) {
        if (first + i < strip || first + i >= strip + kept)
            continue;
        union op_chunk chunk;
        OP_UNROLL
        for (int j = 0; j < 4; j++)
            chunk.f32[j] = cells[i + j];
        if (first + i + 4 <= end) {
            op_store(to + first + i, 0, chunk);
            continue;
        }
        OP_UNROLL
        for (int j = 0; j < 3; j++)
            if (first + i + j < end)
                to[first + i + j] = chunk.f32[j];
    }
}

#else

/* One thread takes the tile as a single strip. */
OP_FUNCTION void heat_pass(const struct op_fields *op, const struct op_tile *tile, const float *from,
                           float *to, int iterations)
{
    long long first = tile->begin ? tile->begin - op->halo : 0;
    long long end = tile->end + op->halo < op->n ? tile->end + op->halo : op->n;
    int count = (int)(end - first);
    float strips[2][16 * HEAT_STRIP], alpha = op->alpha, *old = strips[0], *next = strips[1];
    __builtin_memcpy(old, from + first, (unsigned)count * sizeof(float));
    next[0] = old[0];
    next[count - 1] = old[count - 1];

    for (; iterations > 0; iterations--) {
        int i = 1;
        /* Four cells at a time become vector instructions. */
        for (; i + 4 < count; i += 4) {
            float four[4];
            for (int j = 0; j < 4; j++)
                four[j] =
                    old[i + j] + alpha * ((old[i + j + 1] - old[i + j]) - (old[i + j] - old[i + j - 1]));
            __builtin_memcpy(next + i, four, sizeof four);
        }
        for (; i + 1 < count; i++)
            next[i] = old[i] + alpha * ((old[i + 1] - old[i]) - (old[i] - old[i - 1]));
        float *done = next;
        next = old;
        old = done;
    }
    __builtin_memcpy(to + tile->begin, old + (tile->begin - first),
                     (unsigned)(tile->end - tile->begin) * sizeof(float));
}

#endif

OP_STEP(diffuse)
{
    float *other = op->lone ? op->t : op->spare;
    bool back = tile->repeat % 2 != 0;
    heat_pass(op, tile, back ? other : op->t, back ? op->t : other,
              (int)op->fused + (tile->repeat < op->longer));
}
