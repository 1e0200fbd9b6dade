/* iota: consecutive numbers. Integers wrap around; a float is rounded once. Run by the worker's teams. */
//: summary y[i] = start + i
//: out y f32|i32|u32|i64 [*n] each
//: steer start =y = 0
//: step count over n by 131072 / bytes(y)

OP_STEP(count)
{
    unsigned long long start = op->start;
    if (op->y_dtype == OP_F32) {
        float *y = (float *)op->y;
        double first = (double)op_f32_from_bits((unsigned)start);
        OP_EACH (i, tile->begin, tile->end)
            y[i] = (float)(first + (double)i);
    } else if (op->y_dtype == OP_I64) {
        unsigned long long *y = (unsigned long long *)op->y;
        OP_EACH (i, tile->begin, tile->end)
            y[i] = start + (unsigned long long)i;
    } else {
        unsigned *y = (unsigned *)op->y;
        OP_EACH (i, tile->begin, tile->end)
            y[i] = (unsigned)start + (unsigned)i;
    }
}
