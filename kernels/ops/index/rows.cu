/* The daemon's own op, which no client can call: writes, moves, codes and reads the rows of an index. Run by
 * the worker's teams. The loop calls these steps with a struct index_edit and sizes of its own. */
//: summary edits the rows of an index
//: step put over 0 by 1
//: step code over 0 by 1
//: step get over 0 by 1

/* clang-format off */
#include "kernels/ops/index/store.h"
#include "kernels/ops/index/bound.h"
/* clang-format on */

#define EDIT ((const struct index_edit *)(const void *)op)

OP_FUNCTION long long *edit_columns(const struct index_edit *edit, unsigned long long entry)
{
    return INDEX_AT(long long, edit->columns) + entry * (1 + edit->store.fields);
}

OP_FUNCTION char *edit_vector(const struct index_edit *edit, unsigned long long entry)
{
    return INDEX_AT(char, edit->vectors) + entry * edit->store.vector_bytes;
}

OP_STEP(put)
{
    const struct index_store *store = &EDIT->store;
    SQUAD_EACH (entry, tile->begin, tile->end) {
        unsigned row = INDEX_AT(const unsigned, EDIT->targets)[entry];
        unsigned source = EDIT->sources ? INDEX_AT(const unsigned, EDIT->sources)[entry] : 0;
        char *block = row_block(store, row), *from = EDIT->sources ? row_block(store, source) : 0;
        const char *vector = from ? row_vector(store, from, source) : edit_vector(EDIT, entry);
        LANE_EACH (i, 1 + store->fields)
            *row_column(store, block, row, i) =
                from ? *row_column(store, from, source, i) : edit_columns(EDIT, entry)[i];
        LANE_EACH (i, store->vector_bytes / 16)
            op_store(row_vector(store, block, row), i, op_load(vector, i));
    }
}

OP_STEP(code)
{
    SQUAD_EACH (entry, tile->begin, tile->end)
        bound_code_row(&EDIT->store,
                       EDIT->recodes_all ? entry : INDEX_AT(const unsigned, EDIT->targets)[entry]);
}

OP_STEP(get)
{
    const struct index_store *store = &EDIT->store;
    const union op_chunk zeros = {{0, 0, 0, 0}};
    SQUAD_EACH (entry, tile->begin, tile->end) {
        unsigned row = INDEX_AT(const unsigned, EDIT->targets)[entry];
        char *block = row == INDEX_NO_ROW ? 0 : row_block(store, row);
        LANE_EACH (i, 1 + store->fields)
            edit_columns(EDIT, entry)[i] = block ? *row_column(store, block, row, i) : 0;
        LANE_EACH (i, store->vector_bytes / 16)
            op_store(edit_vector(EDIT, entry), i, block ? op_load(row_vector(store, block, row), i) : zeros);
    }
}
