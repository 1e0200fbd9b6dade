/* Accesses whose lines are the last to leave a card's cache, so that a model's weights and trades survive
 * work that streams. */
#ifndef KERNELS_OPS_NN_KEPT_H
#define KERNELS_OPS_NN_KEPT_H

#if OP_ON_CARD

#if __CUDA_ARCH__ >= 800
#define NN_KEPT(access, operands)                                                                            \
    "{ .reg .b64 kept; createpolicy.fractional.L2::evict_last.b64 kept, 1.0; " access                        \
    ".L2::cache_hint" operands ", kept; }"
#else
#define NN_KEPT(access, operands) access operands ";"
#endif

/* False in a crew's fast memory. Ask of what is read: the start of an array that is held in part may be
 * anywhere. */
#define nn_can_keep(address) __isGlobal(address)

OP_FUNCTION union op_chunk nn_load_kept(const void *base, long long index)
{
    union op_chunk chunk;
    asm(NN_KEPT("ld.global", ".v4.u32 {%0, %1, %2, %3}, [%4]")
        : "=r"(chunk.u32[0]), "=r"(chunk.u32[1]), "=r"(chunk.u32[2]), "=r"(chunk.u32[3])
        : "l"((const char *)base + 16 * index));
    return chunk;
}

#else

#define nn_can_keep(address) true
#define nn_load_kept op_load

#endif

#endif
