/* knn: exact nearest rows. Run by the worker's teams.
 *
 * A scan gives each row a key, where lower is better. The keys are level 0 of a tree for each query, in which
 * a node holds the lowest key of 32 below, and folds build its upper levels. The best k rows lie under the
 * best k nodes of every level, so the pick goes down from the top.
 *
 * Queries go in waves, which use the same scratch one after another. A large batch is `sifted`: tensor cores
 * rule out most nodes of level 1 (knn/sift.h), and only the rows under the rest get keys. If a query has too
 * many left, a scan gives those nodes their exact keys, and the best k are chosen.
 *
 * In knn/, a header that ends in _card is the tuned form of a plain one. The plain ones serve a team of any
 * width, so the tests run them on OP_FIBRES too. */
//: summary the k rows of data nearest to each query, best first
//: in data f32|f16 [n, d]
//: in query f32 [q?, d]
//: param k i64 = 10 from 1 to 2048
//: param metric one of l2 dot cosine = l2
//: out ids i64 [q?, k]
//: out scores f32 [q?, k]
//: require q <= 0xffffffff else a batch must have under 2^32 queries

/* Sifting has a fixed cost, and one for each of the k nodes, which the scan that it saves must outweigh. */
//: let sifted = q > 4 && d <= 16384 && d * bytes(data) >= 64 && d * bytes(data) % 16 == 0 && n > max(4096, 256 * k) && n * d >= max(65536 * k, 0x8000000 / max(q, 1))

/* A query's scratch, in words, and the queries that fit in 16 MiB. */
//: let slices = max(1, ceil(d * bytes(data), 3072))
//: let top = (n > 0x1000) + (n > 0x100000) + (n > 0x2000000) + (n > 0x40000000) + (n > 0x800000000)
//: let tree = 32 * (ceil(n, sifted ? 32 * 31 : 31) + top + 2 + (slices > 32) * 6 * ceil(n, 32))
//: let classes = sifted * 32 * min(k + k / 2 + 22, 2400)
//: let wave = min(q, sifted ? 64 * max(1, min(16, 0x10000 / (tree + 2 * classes + d))) : 8 * max(1, 0x80000 / (tree + 2 * k)))
//: scratch keys u32 [wave, tree]
//: scratch parents i64 [wave, k + classes / 32]
//: scratch spare u32 [wave, classes] // the sieve's high bounds, and then the keys of the chosen nodes' rows
//: scratch codes f32 [sifted * 64 * ceil(wave, 64), 16 * ceil(d, 16)]
//: scratch notes u32 [sifted * 64 * ceil(wave, 64), 5]

/* The shape of a block: knn/block.h. */
//: let chunks = max(1, ceil(d * bytes(data), 16 * slices))
//: let lanes = chunks > 96 ? 32 : chunks > 48 ? 16 : chunks > 12 ? 8 : chunks > 4 ? 4 : 2
//: let room = 6 * lanes * 16 / bytes(data)
//: let batch = max(1, min(q, min(8, 3072 / room)))
//: let batches = ceil(wave, batch)
//: let unit = max(32, 512 / lanes)
//: let rows = slices > 1 ? 32 : unit * max(1, min(min(min(9216 / chunks, sifted ? 768 : 9216), (4852 - batch * room) / (batch + 1)) / unit, ceil(n, 240 * unit) * batches))

/* A step can repeat only itself, so `middle` runs most phases of most waves, each with the tiles of the
 * widest. Idle tiles take time, so the first phase and the last few have steps of their own. */
//: let span = d * bytes(data) <= 1024 && n * wave > 0x1000000 ? 512 : 256
//: let phases = ceil(slices, 32) + 1 + max(0, top - 1) + 5 * sifted
//: let tiles = sifted ? max(ceil(max(ceil(n, rows) * batches, wave * classes / 32) * slices, 64), max(wave, min(wave * k, 240))) : ceil(n, rows) * batches
//: let lone = !sifted && wave == q && slices <= 32
//: step first over sifted ? wave : tiles by 1
//: step middle over lone ? q * ceil(n, 1024) : max(max(tiles, wave), sifted * ceil(n, span) * ceil(wave, 64)) by lone ? 128 : 1 times ceil(q, max(wave, 1)) * phases - (q > 0) * (sifted ? phases - 1 : 2)
//: step last over sifted ? tiles : wave by 1 times sifted ? phases - 2 : 1
#include "kernels/ops/knn/pick.h"
#include "kernels/ops/knn/scan.h"

/* KNN_APART is a function that has the registers to itself. Its convention needs a name that the linker sees,
 * which a user's copy of this op, compiled by NVRTC, cannot have. */
#if OP_ON_CARD && !defined(__CUDACC_RTC__)
#define KNN_APART(name, ...)                                                                                 \
    OP_INNER_CONVENTION extern "C" __device__ __noinline__ void name(const struct op_fields *op,             \
                                                                     struct op_tile *tile)                   \
    {                                                                                                        \
        __builtin_assume(__isShared(op));                                                                    \
        __builtin_assume(__isShared(tile));                                                                  \
        __VA_ARGS__;                                                                                         \
    }
#else
#define KNN_APART(name, ...)                                                                                 \
    static void name(const struct op_fields *op, struct op_tile *tile)                                       \
    {                                                                                                        \
        __VA_ARGS__;                                                                                         \
    }
#endif

/* If a warp might be split at a call, every tile saves state for that, which slows a single query by 2% or
 * more. So KNN_ALIKE shows the compiler that a warp branches as one, and KNN_REJOIN that it is whole again.
 */
#if OP_ON_CARD
#define KNN_ALIKE(condition) __all_sync(~0U, condition)
#define KNN_REJOIN() __syncwarp()
#else
#define KNN_ALIKE(condition) (condition)
#define KNN_REJOIN() (void)0
#endif

OP_FUNCTION void knn_minor_phase(const struct op_fields *op, const struct op_tile *tile)
{
    struct knn_turn turn = knn_wave_turn(op, tile);
    if (turn.phase == KNN_FOLD) {
        long long share =
            (unsigned)(turn.queries * knn_nodes_above(knn_nodes_above(op->n))) / (unsigned)op->tiles + 1;
        knn_fold(op, turn, tile->index * share, (tile->index + 1) * share);
    } else if (turn.phase == KNN_PREPARE) {
        knn_prepare(op, tile, turn);
    } else if (op->k <= KNN_FEW) {
        knn_pick(op, tile, turn, op->sifted, true);
    } else {
        knn_pick(op, tile, turn, op->sifted, false);
    }
}

KNN_APART(op_builtin_knn_sift_f16, knn_sift(op, tile, true))
KNN_APART(op_builtin_knn_sift_f32, knn_sift(op, tile, false))
KNN_APART(op_builtin_knn_scan, knn_scan(op, tile))
KNN_APART(op_builtin_knn_minor_phase, knn_minor_phase(op, tile))

OP_FUNCTION void knn_take_turn(const struct op_fields *op, struct op_tile *tile)
{
    struct knn_turn turn = knn_wave_turn(op, tile);
    bool scans = turn.phase == KNN_SCAN || turn.phase == KNN_RESCORE;
    bool idle = turn.phase != KNN_FOLD && tile->index >= (scans ? op->tiles : turn.queries);
    if (op->sifted && turn.phase >= KNN_SCAN && turn.phase <= KNN_CHOOSE)
        idle |= !knn_note(op, 0)->any_crowded;
    if (KNN_ALIKE(turn.phase == KNN_SIFT && op->data_dtype == OP_F16))
        op_builtin_knn_sift_f16(op, tile);
    else if (KNN_ALIKE(turn.phase == KNN_SIFT))
        op_builtin_knn_sift_f32(op, tile);
    else if (KNN_ALIKE(!idle && scans))
        op_builtin_knn_scan(op, tile);
    else if (KNN_ALIKE(!idle))
        op_builtin_knn_minor_phase(op, tile);
}

/* A lone wave that is not sifted, as a single query is, takes a shorter way through each step. */
OP_FUNCTION void knn_step(const struct op_fields *op, struct op_tile *tile)
{
    if (KNN_ALIKE(((int)op->lone != 0) & (tile->step == 0) & ((int)op->slices == 1))) {
        knn_scan_once(op, tile);
        KNN_REJOIN();
    } else if (KNN_ALIKE(((int)op->lone != 0) & (tile->step == 2) & ((int)op->k <= KNN_FEW))) {
        knn_pick(op, tile, knn_only_turn(op, KNN_PICK, 0), false, true);
        KNN_REJOIN();
    } else if (KNN_ALIKE(op->lone && tile->step == 1)) {
        knn_fold(op, knn_only_turn(op, KNN_FOLD, (int)tile->repeat + 2), tile->begin, tile->end);
        KNN_REJOIN();
    } else {
        knn_take_turn(op, tile);
    }
}

/* In place of three OP_STEPs, so that the entry makes no choice of its own, which would not be KNN_ALIKE. */
#define op_step_first(op, tile) goto any_step
#define op_step_middle(op, tile) goto any_step
#define op_step_last(op, tile)                                                                               \
    any_step:                                                                                                \
    knn_step(op, tile)
