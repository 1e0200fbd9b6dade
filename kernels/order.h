/* Memory order, stated once: the primitives, and the rule for every word in layout.h.
 *
 * Between the loop and the worker (system scope; never a read-modify-write, which the bus does not make
 * atomic):
 *
 *   word            writer            release                      acquire
 *   ring order      loop              head word, stored last       the team's poll of the head word
 *   ring answer     express team      head word                    the loop's poll of the head word
 *   lane request    client            head word, stored last       the team's poll of the head word
 *   lane reply      whoever finishes  head word                    the client's poll of the head word
 *   tray.report     last finisher     head word                    the loop's poll of the head word
 *   tray.outputs    last finisher     board.round                  board.round, read again after the copy
 *   board.limit     loop              store, full fence, then load board.round
 *   board.round     last finisher     store, full fence, then load board.limit
 *   board.settled   last finisher     itself, behind slot.settled  the loop, before it touches lane data
 *   board.failed    whoever finishes  board.settled, or the answer that turns the lane off
 *
 * board.tiles, members, crewed, failures, busy_ns and marks are hints, which order nothing. A tagged lane's
 * call needs no acquire: each word carries its own tag, and all else that the call reads was acquired with
 * the order that turned the lane on. The answer that turns a lane off releases what its calls wrote, so its
 * state may then be copied or go to another team.
 *
 * PTX orders scalars. The halves of a vector are two of them, with no order between them, so a head word that
 * is acquired or released moves as one 128-bit scalar. With a toolkit that has none, the half with the tag is
 * the scalar, and the other half is payload. Only tagged ports need more than that: load_word and store_word
 * must move 16 bytes whole between host and card, which is observed and not promised.
 *
 * Of the two that race over limit and round, one sees the other: either the worker halts at the new limit or
 * the loop learns that it is past it. The loop resets a board only while its slot is empty.
 *
 * A copy to the card has finished before the loop sends the order that depends on it. The express team's
 * acquire makes the data visible to that team, and the claim below to each bulk team. In the other direction
 * a call that `publishes` fences at system scope before its head word, and only then does the loop start a
 * copy.
 *
 * Among teams (device scope). One thread acts for its team, with a team barrier between it and the others:
 *
 *   slot.unclaimed   the opener releases it after position and call; a first claim in a step acquires it
 *   slot.barriers    each finisher fences before its add; the poll, add or withdrawal that finds the count
 *                    full acquires it, and so has seen all the step's writes
 *   slot.verdict     raised before the raiser finishes; a hint until then
 *   slot.settled     the last finisher releases it; the lane's team acquires it before the next call
 *   slot.settling    cleared behind board.settled, with a release; the next call's last finisher acquires it
 *   muster           its opener releases the position, call and inputs; whoever takes a seat acquires it
 *   crew.departed    each member releases it as it leaves; the captain acquires it before it writes back
 *   a crew's trades  none: each value lies beside its tag in one scalar
 *   open, ranks, beats, leave: hints. An open bit is flipped once by the opener and once by whoever takes the
 *                    last tile; flips commute, so the bit comes out right in any order. */
#ifndef KERNELS_ORDER_H
#define KERNELS_ORDER_H

#include <stdint.h>

/* A port's tag is the top half of `high`. */
struct __attribute__((aligned(16), may_alias)) word {
    uint64_t low, high;
};

#ifdef __CUDACC__

#define WORKER_FUNCTION static __device__ __forceinline__

WORKER_FUNCTION struct word load_word(const struct word *from)
{
    struct word word;
    asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(word.low), "=l"(word.high)
                 : "l"(from));
    return word;
}

WORKER_FUNCTION void store_word(struct word *to, struct word word)
{
    asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(word.low), "l"(word.high)
                 : "memory");
}

WORKER_FUNCTION uint64_t load_relaxed(const uint64_t *from)
{
    uint64_t value;
    asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
    return value;
}

WORKER_FUNCTION uint64_t acquire_device(const uint64_t *from)
{
    uint64_t value;
    asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
    return value;
}

WORKER_FUNCTION void store_relaxed(uint64_t *to, uint64_t value)
{
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(to), "l"(value) : "memory");
}

WORKER_FUNCTION void fence_device(void)
{
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
}

WORKER_FUNCTION void fence_system(void)
{
    asm volatile("fence.acq_rel.sys;" ::: "memory");
}

/* What follows a fence_device or fence_system, and so releases what came before that. */
WORKER_FUNCTION void release_after_fence(uint64_t *to, uint64_t value)
{
    store_relaxed(to, value);
}

/* acquire_word reads a head word, whose low half counts only if its tag is `tag`. */
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204 && __CUDA_ARCH__ >= 700

WORKER_FUNCTION struct word acquire_word(const struct word *from, uint32_t)
{
    struct word word;
    asm volatile("{ .reg .b128 w; ld.acquire.sys.global.b128 w, [%2]; mov.b128 {%0, %1}, w; }"
                 : "=l"(word.low), "=l"(word.high)
                 : "l"(from)
                 : "memory");
    return word;
}

WORKER_FUNCTION void release_word(struct word *to, struct word word)
{
    asm volatile("{ .reg .b128 w; mov.b128 w, {%1, %2}; st.release.sys.global.b128 [%0], w; }" ::"l"(to),
                 "l"(word.low), "l"(word.high)
                 : "memory");
}

#else

WORKER_FUNCTION struct word acquire_word(const struct word *from, uint32_t tag)
{
    struct word word = {0, 0};
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(word.high) : "l"(&from->high) : "memory");
    if (word.high >> 32 == tag)
        word.low = load_relaxed(&from->low);
    return word;
}

WORKER_FUNCTION void release_word(struct word *to, struct word word)
{
    store_relaxed(&to->low, word.low);
    asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(&to->high), "l"(word.high) : "memory");
}

#endif

WORKER_FUNCTION void release_device(uint64_t *to, uint64_t value)
{
    asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(to), "l"(value) : "memory");
}

/* Stores, fences fully, then loads. */
WORKER_FUNCTION uint64_t store_then_load(uint64_t *to, uint64_t value, const uint64_t *from)
{
    store_relaxed(to, value);
    asm volatile("fence.sc.sys;" ::: "memory");
    return load_relaxed(from);
}

/* The read-modify-writes have device scope and return the old value. */
WORKER_FUNCTION uint64_t subtract_acquire(uint64_t *at, uint64_t amount)
{
    uint64_t old;
    asm volatile("atom.acquire.gpu.global.add.u64 %0, [%1], %2;"
                 : "=l"(old)
                 : "l"(at), "l"(0 - amount)
                 : "memory");
    return old;
}

WORKER_FUNCTION uint64_t subtract_release_acquire(uint64_t *at, uint64_t amount)
{
    uint64_t old;
    asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], %2;"
                 : "=l"(old)
                 : "l"(at), "l"(0 - amount)
                 : "memory");
    return old;
}

/* Acquires, and releases what came before this thread's last fence_device. */
WORKER_FUNCTION uint64_t add_after_fence(uint64_t *at, uint64_t amount)
{
    return subtract_acquire(at, 0 - amount);
}

WORKER_FUNCTION uint64_t compare_exchange_release_acquire(uint64_t *at, uint64_t expected, uint64_t value)
{
    uint64_t old;
    asm volatile("atom.acq_rel.gpu.global.cas.b64 %0, [%1], %2, %3;"
                 : "=l"(old)
                 : "l"(at), "l"(expected), "l"(value)
                 : "memory");
    return old;
}

#define subtract_relaxed(at, amount) atomicAdd((unsigned long long *)(at), 0ull - (amount))
#define exchange_relaxed(at, value) atomicExch((unsigned long long *)(at), value)
#define or_relaxed(at, bits) atomicOr((unsigned long long *)(at), bits)
#define and_relaxed(at, bits) atomicAnd((unsigned long long *)(at), bits)
#define xor_relaxed(at, bits) atomicXor((unsigned long long *)(at), bits)

#else

/* A race detector follows no fence, so between threads the store behind a fence is the release, and the
 * one-way fences have nothing left to do. A word moves as two halves, which only a release can keep in order.
 */
#define WORKER_FUNCTION static inline

WORKER_FUNCTION struct word load_word(const struct word *from)
{
    struct word word;
    word.high = __atomic_load_n(&from->high, __ATOMIC_ACQUIRE);
    word.low = __atomic_load_n(&from->low, __ATOMIC_RELAXED);
    return word;
}

WORKER_FUNCTION void store_word(struct word *to, struct word word)
{
    __atomic_store_n(&to->low, word.low, __ATOMIC_RELEASE);
    __atomic_store_n(&to->high, word.high, __ATOMIC_RELEASE);
}

WORKER_FUNCTION void release_word(struct word *to, struct word word)
{
    store_word(to, word);
}

WORKER_FUNCTION uint64_t store_then_load(uint64_t *to, uint64_t value, const uint64_t *from)
{
    (void)__atomic_exchange_n(to, value, __ATOMIC_SEQ_CST);
    return __atomic_load_n(from, __ATOMIC_SEQ_CST);
}

#define acquire_word(from, tag) ((void)(tag), load_word(from))
#define release_device(to, value) __atomic_store_n(to, value, __ATOMIC_RELEASE)
#define release_after_fence(to, value) __atomic_store_n(to, value, __ATOMIC_RELEASE)
#define load_relaxed(from) __atomic_load_n(from, __ATOMIC_RELAXED)
#define acquire_device(from) __atomic_load_n(from, __ATOMIC_ACQUIRE)
#define store_relaxed(to, value) __atomic_store_n(to, value, __ATOMIC_RELAXED)
#define fence_device() ((void)0)
#define fence_system() ((void)0)
#define subtract_acquire(at, amount) __atomic_fetch_sub(at, amount, __ATOMIC_ACQUIRE)
#define subtract_release_acquire(at, amount) __atomic_fetch_sub(at, amount, __ATOMIC_ACQ_REL)
#define add_after_fence(at, amount) __atomic_fetch_add(at, amount, __ATOMIC_ACQ_REL)
#define compare_exchange_release_acquire(at, expected, value) __sync_val_compare_and_swap(at, expected, value)
#define subtract_relaxed(at, amount) __atomic_fetch_sub(at, amount, __ATOMIC_RELAXED)
#define exchange_relaxed(at, value) __atomic_exchange_n(at, value, __ATOMIC_RELAXED)
#define or_relaxed(at, bits) __atomic_fetch_or(at, bits, __ATOMIC_RELAXED)
#define and_relaxed(at, bits) __atomic_fetch_and(at, bits, __ATOMIC_RELAXED)
#define xor_relaxed(at, bits) __atomic_fetch_xor(at, bits, __ATOMIC_RELAXED)

#endif
#endif
