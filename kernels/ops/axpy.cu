/* axpy: adds a multiple of one array to another. Run by the worker's teams. */
//: summary y += a x
//: in x f32 [*n] each
//: inout y f32 [*n] each
//: steer a f32 = 1
//: step apply over n by 12288

/* Chunks of each array that a thread loads before it stores any. More only lengthens the queues that small
 * calls wait in. */
#define AXPY_DEPTH 2

OP_FUNCTION union op_chunk axpy_chunk(float a, union op_chunk x, union op_chunk y)
{
    OP_UNROLL
    for (int j = 0; j < 4; j++)
        y.f32[j] += a * x.f32[j];
    return y;
}

OP_STEP(apply)
{
    const float *x = op->x + tile->begin;
    float *y = op->y + tile->begin, a = op->a;
    int count = (int)(tile->end - tile->begin), chunks = count / 4, at = op_thread();
    OP_NO_UNROLL
    for (; at + (AXPY_DEPTH - 1) * OP_WIDTH < chunks; at += AXPY_DEPTH * OP_WIDTH) {
        union op_chunk xs[AXPY_DEPTH], ys[AXPY_DEPTH];
        OP_UNROLL
        for (int i = 0; i < AXPY_DEPTH; i++) {
            xs[i] = op_load(x, at + i * OP_WIDTH);
            ys[i] = op_load(y, at + i * OP_WIDTH);
        }
        OP_UNROLL
        for (int i = 0; i < AXPY_DEPTH; i++)
            op_store(y, at + i * OP_WIDTH, axpy_chunk(a, xs[i], ys[i]));
    }
    OP_NO_UNROLL
    for (; at < chunks; at += OP_WIDTH)
        op_store(y, at, axpy_chunk(a, op_load(x, at), op_load(y, at)));
    OP_NO_UNROLL
    for (int i = chunks * 4 + op_thread(); i < count; i += OP_WIDTH)
        y[i] += a * x[i];
}
