/* A sum over a second array for each element. Each repeat of the step adds the next `slice` terms, so a tile
 * stays short however long `ta` is. */
//: summary out[i] is the sum over j of exp2(t[i] / ta[j])
//: in t f32 [*n]
//: in ta f32 [m]
//: out out f32 [*n]
//: let slice = max(1, min(m, 128))
//: step add over n by 512 * (128 / slice) times max(1, ceil(m, slice))

OP_STEP(add)
{
    long long first = tile->repeat * op->slice;
    long long last = first + op->slice < op->m ? first + op->slice : op->m;
    OP_EACH (i, tile->begin, tile->end) {
        float sum = 0;
        for (long long j = first; j < last; j++)
            sum += exp2f(op->t[i] / op->ta[j]);
        op->out[i] = first ? op->out[i] + sum : sum;
    }
}
