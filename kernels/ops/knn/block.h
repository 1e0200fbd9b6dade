/* The piece of a scan that a team does at once. Run by the worker's teams. */
#ifndef KERNELS_OPS_KNN_BLOCK_H
#define KERNELS_OPS_KNN_BLOCK_H

#include "kernels/ops/knn/wave.h"

#define KNN_MAX_BATCH 8
#define KNN_TILE_BLOCKS 64

/* Where a block lies. */
struct __attribute__((aligned(16))) knn_place {
    unsigned first_node;
    int first_slot;
    short rows, queries;
    int choice; /* which of the query's chosen nodes it is, or -1 */
};

/* The blocks that a tile has to score, at the start of fast memory. */
struct knn_list {
    struct knn_place places[KNN_TILE_BLOCKS];
    long long first_query; /* of the wave */
    int count, first_slice;
};

/* Up to `op->rows` rows against `op->batch` queries. Rows wider than 3 KiB are measured in slices. Every row
 * is summed in the same order, so equal rows get equal scores in any block. The arrays fill the team's fast
 * memory, behind the list, and the signature's `rows` makes them fit. */
struct knn_block {
    long long first_row, first_query, first_column;
    int first_slot, rows, queries, columns;
    float *query_squares; /* [KNN_MAX_BATCH], for cosine */
    float *query;         /* [batch][room], padded with zeros */
    float *row_squares;   /* [op->rows], for cosine */
    float *sums;          /* [batch][op->rows] */
};

OP_FUNCTION struct knn_block knn_block_at(const struct op_fields *op, struct knn_list *list,
                                          struct knn_place place, long long first_query, int slice)
{
    int width = (int)op->chunks * (op->data_dtype == OP_F16 ? 8 : 4);
    struct knn_block block;
    block.first_row = (long long)place.first_node * KNN_FAN;
    block.first_query = first_query + place.first_slot;
    block.first_column = (long long)slice * width;
    block.first_slot = place.first_slot;
    block.rows = place.rows;
    block.queries = place.queries;
    block.columns = knn_least(width, op->d - block.first_column);
    block.query_squares = (float *)(list + 1);
    block.query = block.query_squares + KNN_MAX_BATCH;
    block.row_squares = block.query + (int)op->batch * (int)op->room;
    block.sums = block.row_squares + (int)op->rows;
    return block;
}

/* A row's three sums over its earlier slices. They lie behind the block's arrays, or behind the query's tree
 * if they must outlast a pass. */
OP_FUNCTION double *knn_carry(const struct op_fields *op, const struct knn_block *block, int query, int row)
{
    if (op->slices > KNN_PASS_SLICES)
        return (double *)(op->keys + (block->first_slot + query + 1) * op->tree) -
               3 * (block->first_row + row + 1);
    return (double *)(block->sums + (int)op->batch * (int)op->rows) + 3 * (query * (int)op->rows + row);
}

/* Block number `item` of a scan. Those that follow each other take the same rows, which the cache then
 * serves. One past the end of the matrix, or of a short last wave, has no rows or no queries. */
OP_FUNCTION struct knn_place knn_whole_place(const struct op_fields *op, int queries, unsigned item)
{
    unsigned stripe = (int)op->batches > 1 ? item / (unsigned)op->batches : item;
    struct knn_place place;
    place.first_node = stripe * ((unsigned)op->rows / KNN_FAN);
    place.first_slot = (int)(item - stripe * (unsigned)op->batches) * (int)op->batch;
    long long rows = op->n - (long long)place.first_node * KNN_FAN;
    queries -= place.first_slot;
    place.rows = (short)(rows < 0 ? 0 : knn_least(op->rows, rows));
    place.queries = (short)(queries < 0 ? 0 : queries < (int)op->batch ? queries : (int)op->batch);
    place.choice = -1;
    return place;
}

#endif
