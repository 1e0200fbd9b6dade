/* popcount: counts bits. Run by the worker's teams.
 *
 * Many tiles add to a tally that a first step clears and a last one reports. A lone tile needs neither. */
//: summary counts the set bits of all x[i] & mask (total), and of their OR (union)
//: in x u32 [*n]
//: steer mask u32 = 4294967295
//: out total u64 []
//: out union u64 []
//: let spread = n > 32768
//: scratch tally u64 [2 * spread]
//: step clear over spread by 1
//: step count over max(n, 1) by 32768
//: step report over spread by 1

/* Chunks that a thread has in flight. */
#define POPCOUNT_DEPTH 4

OP_FUNCTION void popcount_report(const struct op_fields *op, unsigned long long total, unsigned seen)
{
    *op->total = total;
    *op->union_ = (unsigned long long)op_popcount(seen);
}

OP_STEP(clear)
{
    OP_EACH (i, 0, 2)
        op->tally[i] = 0;
}

OP_STEP(count)
{
    const unsigned *x = op->x + tile->begin;
    int count = op->n ? (int)(tile->end - tile->begin) : 0, total = 0;
    unsigned mask = op->mask, seen = 0;
    int whole = count / (4 * POPCOUNT_DEPTH * OP_WIDTH) * POPCOUNT_DEPTH * OP_WIDTH;
    OP_NO_UNROLL
    for (int at = op_thread(); at < whole; at += POPCOUNT_DEPTH * OP_WIDTH) {
        OP_UNROLL
        for (int i = 0; i < POPCOUNT_DEPTH; i++) {
            union op_chunk held = op_load(x, at + i * OP_WIDTH);
            OP_UNROLL
            for (int j = 0; j < 4; j++) {
                total += op_popcount(held.u32[j] & mask);
                seen |= held.u32[j];
            }
        }
    }
    OP_NO_UNROLL
    for (int i = whole * 4 + op_thread(); i < count; i += OP_WIDTH) {
        total += op_popcount(x[i] & mask);
        seen |= x[i];
    }
    total = op_sum(tile, total);
    seen = op_or(tile, seen & mask);

    if (op_thread() != 0)
        return;
    if (op->spread) {
        op_atomic_add(&op->tally[0], (unsigned long long)total);
        op_atomic_or(&op->tally[1], seen);
    } else {
        popcount_report(op, (unsigned long long)total, seen);
    }
}

OP_STEP(report)
{
    if (op_thread() == 0)
        popcount_report(op, op->tally[0], (unsigned)op->tally[1]);
}
