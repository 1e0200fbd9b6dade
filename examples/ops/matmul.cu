/* A matrix product through the team's fast memory. A tile is one 64 x 64 square of c, and each repeat of the
 * step adds the next 128 terms to it. The job's `fraction` therefore rises smoothly, and a cancel is heard at
 * once. */
//: summary c = a b
//: in a f32 [m, k]
//: in b f32 [k, n]
//: out c f32 [m, n]
//: let across = ceil(n, 64)
//: step multiply over ceil(m, 64) * across by 1 times max(1, ceil(k, 128))

enum { SIDE = 64, SLICE = 128, DEPTH = 32, CELLS_EACH = SIDE * SIDE / OP_WIDTH };

/* Past its edges a matrix reads as zero. */
OP_FUNCTION float element(const float *matrix, long long rows, long long columns, long long row,
                          long long column)
{
    return row < rows && column < columns ? matrix[row * columns + column] : 0;
}

OP_STEP(multiply)
{
    float *a = (float *)op_shared(tile), *b = a + SIDE * DEPTH;
    long long top = tile->begin / op->across * SIDE, left = tile->begin % op->across * SIDE;
    long long first = tile->repeat * SLICE;
    float sums[CELLS_EACH] = {0};

    for (long long start = first; start < first + SLICE && start < op->k; start += DEPTH) {
        OP_EACH (i, 0, SIDE * DEPTH) {
            a[i] = element(op->a, op->m, op->k, top + i / DEPTH, start + i % DEPTH);
            b[i] = element(op->b, op->k, op->n, start + i / SIDE, left + i % SIDE);
        }
        op_sync();
        for (int term = 0; term < DEPTH; term++) {
            OP_UNROLL
            for (int own = 0; own < CELLS_EACH; own++) {
                int cell = op_thread() + own * OP_WIDTH;
                sums[own] += a[cell / SIDE * DEPTH + term] * b[term * SIDE + cell % SIDE];
            }
        }
        op_sync();
    }

    OP_UNROLL
    for (int own = 0; own < CELLS_EACH; own++) {
        int cell = op_thread() + own * OP_WIDTH;
        long long row = top + cell / SIDE, column = left + cell % SIDE;
        if (row < op->m && column < op->n)
            op->c[row * op->n + column] = sums[own] + (first ? op->c[row * op->n + column] : 0);
    }
}
