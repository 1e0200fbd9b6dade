/* An op's side of a crew's trades, for the steps that say what they are `reading`. See kernels/crew_trade.h.
 *
 * Such a step writes element i of its one or two outputs for item i, takes any range of items as its tile,
 * and never fails. It calls nn_await once, before it reads any array and as late as it can, so that working
 * out its addresses overlaps the wait. It passes each result to nn_put. Outside a crew both do nothing.
 *
 * What it is reading is w, and u if it has one. If its items read those once in all, then item i reads only
 * the i-th equal part of each and of bias, since a member may hold no more than its share's. */
#ifndef KERNELS_OPS_NN_TRADE_H
#define KERNELS_OPS_NN_TRADE_H

#include "kernels/ops/nn/kept.h"

#if OP_ON_CARD

OP_FUNCTION void nn_store_tagged(unsigned long long address, float value, unsigned tag)
{
    asm volatile("{ .reg .b64 w; mov.b64 w, {%1, %2}; " NN_KEPT("st.relaxed.gpu.global",
                                                                ".b64 [%0], w") "}" ::"l"(address),
                 "r"(op_f32_bits(value)), "r"(tag));
}

OP_FUNCTION union op_chunk nn_load_tagged(unsigned long long address)
{
    union op_chunk word;
    asm volatile(NN_KEPT("ld.relaxed.gpu.global", ".v2.u64 {%0, %1}, [%2]")
                 : "=l"(word.u64[0]), "=l"(word.u64[1])
                 : "l"(address));
    return word;
}

#else

#include <sched.h>

OP_FUNCTION void nn_store_tagged(unsigned long long address, float value, unsigned tag)
{
    __atomic_store_n((unsigned long long *)address, (unsigned long long)tag << 32 | op_f32_bits(value),
                     __ATOMIC_RELEASE);
}

OP_FUNCTION union op_chunk nn_load_tagged(unsigned long long address)
{
    union op_chunk word;
    for (int i = 0; i < 2; i++)
        word.u64[i] = __atomic_load_n((const unsigned long long *)address + i, __ATOMIC_ACQUIRE);
    return word;
}

#endif

OP_FUNCTION void nn_await(struct op_tile *tile)
{
    struct op_trade trade = tile->awaited;
    if (!trade.count)
        return;
#if !OP_ON_CARD
    op_sync(); /* a fibre that waits would hold up its own team's nn_put */
#endif
    OP_NO_UNROLL
    for (unsigned i = (unsigned)op_thread(); i < trade.count; i += OP_WIDTH) {
        char *to = (char *)&tile->awaited + i * trade.stride;
        union op_chunk word;
        while (word = nn_load_tagged(trade.words + 16ULL * i),
               word.u32[1] < trade.tag || word.u32[3] < trade.tag) {
#if !OP_ON_CARD
            sched_yield();
#endif
        }
        *(unsigned *)(to + trade.first) = word.u32[0];
        if (word.u32[3] == trade.tag) /* and not the padding behind an odd count */
            *(unsigned *)(to + trade.second) = word.u32[2];
    }
    op_sync();
}

/* `index` is the item; with two outputs it is twice that for the first, and one more for the second. */
OP_FUNCTION void nn_put(const struct op_tile *tile, unsigned index, float value)
{
    if (tile->put)
        nn_store_tagged(tile->put + 8ULL * index, value, tile->awaited.tag);
}

/* For a team of one: all the tile's results, as output number `which` of `outputs`. */
OP_FUNCTION void nn_put_all(const struct op_tile *tile, const float *results, unsigned which,
                            unsigned outputs)
{
    for (long long i = tile->begin; tile->put && i < tile->end; i++)
        nn_put(tile, (unsigned)i * outputs + which, results[i]);
}

#endif
