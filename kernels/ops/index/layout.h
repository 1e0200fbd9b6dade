/* What the daemon and the index's two ops share. Plain definitions, with no includes. Addresses are the
 * card's. */
#ifndef KERNELS_OPS_INDEX_LAYOUT_H
#define KERNELS_OPS_INDEX_LAYOUT_H

#define INDEX_MAX_FIELDS 4
/* Rows lie in blocks. A warp scans a strip of them at a time, in steps along their codes. */
#define INDEX_BLOCK_ROWS 128U
#define INDEX_STRIP_ROWS 32U
#define INDEX_STEP_BYTES 64U

enum index_metric { INDEX_L2, INDEX_DOT, INDEX_COSINE };

/* A block holds one array after another: codes, terms, ids, each field, and vectors. */
struct index_store {
    unsigned long long centre; /* `pitch` floats, and behind them the address of each block */
    unsigned rows, dims, fields;
    unsigned pitch;        /* of a code: dims, rounded up to whole steps */
    unsigned vector_bytes; /* a multiple of 16; the padding is zeros */
    unsigned short metric, is_f16;
};

/* A query's values are padded with zeros, so that a card may read whole rounds of them. */
#define INDEX_QUERY_VALUES(store) ((store)->pitch + 128)

/* What a row adds to the product of two codes, to bound its score; see bound.h. */
struct __attribute__((aligned(16))) index_terms {
    float scale, bias, loss, norm;
};

#define INDEX_TERMS_AT(store) ((store)->pitch * INDEX_BLOCK_ROWS)
/* Column 0 is the ids, and the fields follow. */
#define INDEX_COLUMN_AT(store, column) (((store)->pitch + 16 + 8 * (column)) * INDEX_BLOCK_ROWS)
#define INDEX_VECTORS_AT(store) INDEX_COLUMN_AT(store, 1 + (store)->fields)
#define INDEX_BLOCK_BYTES(store) (INDEX_VECTORS_AT(store) + (store)->vector_bytes * INDEX_BLOCK_ROWS)

/* The values of a call of index.rows. Each array has an entry for each of `targets`. */
struct index_edit {
    struct index_store store;
    unsigned long long targets; /* row numbers, as u32 */
    unsigned long long sources; /* rows to copy there; or 0, for the next two */
    unsigned long long columns; /* an id and its fields, as i64 */
    unsigned long long vectors;
    unsigned long long recodes_all;
};

enum { INDEX_PUT, INDEX_CODE, INDEX_GET, INDEX_EDIT_STEPS };
#define INDEX_NO_ROW 0xffffffffU

/* One query as the loop hands it over, in mapped memory. */
struct __attribute__((aligned(16))) index_ask {
    unsigned long long query, low, high; /* 0 for no bound */
    unsigned long long ids, scores;
    unsigned k;
    unsigned rows_left; /* from `finish`: 0 if it is answered, else how many rows must yet be scored */
};

/* A higher score is better, so that of l2 is negated. */
struct __attribute__((aligned(16))) index_hit {
    double score;
    long long id;
};

/* The same query, prepared. */
struct __attribute__((aligned(16))) index_query {
    struct index_terms terms; /* a factor for each of a row's, but for its scale */
    struct {
        long long low, high;
    } ranges[INDEX_MAX_FIELDS];
    struct index_hit bar; /* none of the best k is worse */
    double base, unit, slack, square;
    unsigned long long ids, scores;
    unsigned k, pooled, has_nan;
};

/* The two highest bounds in a group of rows. The low bits of `first` say which row has it. */
struct __attribute__((aligned(8))) index_top {
    float first, second;
};

#define INDEX_MAX_QUERIES 128U
#define INDEX_WARP_QUERIES 32U
#define INDEX_MAX_HEAVY 32U
#define INDEX_CLEAR_ENTRIES 8192U
/* Up to this k a team's list of hits is in its fast memory. */
#define INDEX_SMALL_K 256U
#define INDEX_ROUND_ROWS 512U
#define INDEX_LIST_HITS(k) ((k) <= INDEX_SMALL_K ? 0 : 2 * (k) + INDEX_ROUND_ROWS)

/* The values of a call of index.search. */
struct index_scan {
    struct index_store store;
    unsigned long long asks, queries;
    unsigned long long values; /* INDEX_QUERY_VALUES doubles for each query */
    unsigned long long codes;  /* for a whole number of warps' queries */
    unsigned long long tops;   /* `groups` for each query; or 0, and every row is scored */
    unsigned long long lists;  /* INDEX_LIST_HITS(most_k) for each tile */
    unsigned long long pools;  /* parts * most_k hits for each heavy query */
    unsigned long long among, set, set_mask, salt; /* ids, and a hash set for them; `set` is 0 for none */
    unsigned count, most_k;
    unsigned groups, group_rows; /* a power of two, from a strip to a block */
    unsigned has_ranges, heavy_count, parts;
    unsigned char heavy[INDEX_MAX_HEAVY]; /* the queries that `rescore` and `merge` are for */
};

enum { INDEX_PREPARE, INDEX_GATHER, INDEX_SCAN, INDEX_FINISH, INDEX_RESCORE, INDEX_MERGE, INDEX_SCAN_STEPS };

/* Salted, so that nobody can choose ids that collide. */
#define INDEX_MIX(bits) (((bits) ^ (bits) >> 32) * 0x9e3779b97f4a7c15ULL)
#define INDEX_HASH(id, salt) (INDEX_MIX(INDEX_MIX((unsigned long long)(id) ^ (salt))) >> 32)

#endif
