/* scale: an array times a number. Run by the worker's teams. */
//: summary y = a x
//: in x f32 [*n] each
//: out y f32 [*n] each
//: steer a f32 = 1
//: step apply over n by 18432

/* Chunks that a thread loads before it stores any. With more, every call would have registers to save. */
#define SCALE_DEPTH 3

OP_FUNCTION void scale_many(const float *x, float *y, int count, float a)
{
    int chunks = count / 4, at = op_thread();
    OP_NO_UNROLL
    for (; at + (SCALE_DEPTH - 1) * OP_WIDTH < chunks; at += SCALE_DEPTH * OP_WIDTH) {
        union op_chunk held[SCALE_DEPTH];
        OP_UNROLL
        for (int i = 0; i < SCALE_DEPTH; i++)
            held[i] = op_load(x, at + i * OP_WIDTH);
        OP_UNROLL
        for (int i = 0; i < SCALE_DEPTH; i++) {
            OP_UNROLL
            for (int j = 0; j < 4; j++)
                held[i].f32[j] *= a;
            op_store(y, at + i * OP_WIDTH, held[i]);
        }
    }
    OP_NO_UNROLL
    for (; at < chunks; at += OP_WIDTH) {
        union op_chunk held = op_load(x, at);
        OP_UNROLL
        for (int j = 0; j < 4; j++)
            held.f32[j] *= a;
        op_store(y, at, held);
    }
    OP_NO_UNROLL
    for (int i = chunks * 4 + op_thread(); i < count; i += OP_WIDTH)
        y[i] = a * x[i];
}

OP_STEP(apply)
{
    /* A small call is all latency, so it takes the shortest way. */
    if (op->n > OP_WIDTH)
        scale_many(op->x + tile->begin, op->y + tile->begin, (int)(tile->end - tile->begin), op->a);
    else if (op_thread() < op->n)
        op->y[op_thread()] = op->a * op->x[op_thread()];
}
