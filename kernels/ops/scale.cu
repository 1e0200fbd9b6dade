/* scale: an array times a number. Run by the worker's teams. */
//: summary y = a x
//: in x f32 [*n] each
//: out y f32 [*n] each
//: steer a f32 = 1
//: step apply over n by 16384

/* Chunks that a thread loads before it stores any. */
#define SCALE_DEPTH 4

OP_STEP(apply)
{
    float a = op->a;
    /* A small call is all latency, so it takes the shortest way. */
    if (op->n <= OP_WIDTH) {
        if (op_thread() < op->n)
            op->y[op_thread()] = a * op->x[op_thread()];
        return;
    }

    const float *x = op->x + tile->begin;
    float *y = op->y + tile->begin;
    int count = (int)(tile->end - tile->begin), chunks = count / 4, at = op_thread();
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
