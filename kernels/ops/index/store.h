/* Finds the parts of a row. A squad is the threads that work on one row together. */
#include "kernels/ops/index/layout.h"

#if OP_ON_CARD
#define INDEX_SQUAD 8
#define INDEX_WARP 32U
#define squad_other(value, distance) __shfl_xor_sync(~0U, value, distance)

template <typename T> OP_FUNCTION T *index_in_memory(T *pointer)
{
    __builtin_assume(__isGlobal((const void *)pointer));
    return pointer;
}
#else
#define INDEX_SQUAD 1
#define INDEX_WARP 1U
#define squad_other(value, distance) (value)
#define index_in_memory(pointer) (pointer)
#endif

#define INDEX_AT(type, address) index_in_memory((type *)(address))
/* For what may lie on a desk, which the host writes anew for each scan. */
#define INDEX_GIVEN(type, address) INDEX_AT(const volatile type, address)
#define INDEX_MOST_I64 0x7fffffffffffffffLL
#define SQUAD_LANE ((unsigned)op_thread() % INDEX_SQUAD)
#define SQUAD_NUMBER ((unsigned)op_thread() / INDEX_SQUAD)
#define TEAM_SQUADS (OP_WIDTH / INDEX_SQUAD)
/* A warp's squads stay together, so those past the end repeat the last item. For them `own` is not `i`. */
#define SQUAD_EACH(i, begin, end)                                                                            \
    for (unsigned own = (unsigned)(begin) + SQUAD_NUMBER, i;                                                 \
         i = index_min(own, (unsigned)(end)-1), own - SQUAD_NUMBER % (INDEX_WARP / INDEX_SQUAD) < (end);     \
         own += TEAM_SQUADS)
#define LANE_EACH(i, end) for (unsigned i = SQUAD_LANE; i < (end); i += INDEX_SQUAD)
#define INDEX_EACH(i, end) for (unsigned i = (unsigned)op_thread(); i < (end); i += OP_WIDTH)

OP_FUNCTION double squad_sum(double value)
{
    for (int distance = INDEX_SQUAD / 2; distance; distance /= 2)
        value += squad_other(value, distance);
    return value;
}

OP_FUNCTION double squad_max(double value)
{
    for (int distance = INDEX_SQUAD / 2; distance; distance /= 2)
        value = fmax(value, squad_other(value, distance));
    return value;
}

OP_FUNCTION unsigned index_min(unsigned a, unsigned b)
{
    return a < b ? a : b;
}

OP_FUNCTION char *row_block(const struct index_store *store, unsigned row)
{
    const unsigned long long *table = INDEX_AT(const unsigned long long, store->centre + 4 * store->pitch);
    return INDEX_AT(char, table[row / INDEX_BLOCK_ROWS]);
}

OP_FUNCTION struct index_terms *row_terms(const struct index_store *store, char *block, unsigned row)
{
    return (struct index_terms *)(block + INDEX_TERMS_AT(store)) + row % INDEX_BLOCK_ROWS;
}

OP_FUNCTION long long *row_column(const struct index_store *store, char *block, unsigned row, unsigned column)
{
    return (long long *)(block + INDEX_COLUMN_AT(store, column)) + row % INDEX_BLOCK_ROWS;
}

OP_FUNCTION char *row_vector(const struct index_store *store, char *block, unsigned row)
{
    return block + INDEX_VECTORS_AT(store) + row % INDEX_BLOCK_ROWS * store->vector_bytes;
}

OP_FUNCTION float vector_element(bool is_f16, const void *vector, unsigned i)
{
    return is_f16 ? op_from_f16(((const unsigned short *)vector)[i]) : ((const float *)vector)[i];
}

/* Where element `i` of one of 32 codes lies for the tensor cores, but for its place in a lane's 16 bytes. */
OP_FUNCTION unsigned code_place(unsigned number, unsigned i)
{
    return i / 32 * 1024 + number / 16 * 512 + (number % 8 * 4 + i / 8 % 4) * 16;
}

/* On a card a strip's codes are interleaved, so that a warp reads its operands in whole lines. */
OP_FUNCTION signed char *row_code(const struct index_store *store, char *block, unsigned row, unsigned i)
{
    unsigned place = row % INDEX_BLOCK_ROWS, within = OP_ON_CARD ? place % INDEX_STRIP_ROWS : 0;
    if (OP_ON_CARD)
        i = code_place(within, i) + within / 8 % 2 * 8 + i % 8;
    return (signed char *)block + (place - within) * store->pitch + i;
}
