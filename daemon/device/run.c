/* Deals out the rings' places and the job slots, a user at a time. Loop thread. */
#include "daemon/device/run.h"

#include <string.h>

#include "daemon/device/backend.h"
#include "kernels/order.h"
#include "proto/port.h"

/* No user takes all the slots; high work may take a few more than other work. */
#define USER_SLOTS 24u
#define USER_URGENT_SLOTS 30u
/* A round may keep its slot for hours, so the last few go only to users who have none. */
#define SPARE_SLOTS 8
/* While runs wait for slots, those that have had one this long halt after their round, and queue again. */
#define SLICE_NS (5 * MS_NS)
/* The rest of a ring is left for other orders. */
#define RING_CALLS (RING_DEPTH - 2)

enum { BULK, EXPRESS };

/* The loop's side of a job slot. */
struct job_slot {
    struct run *run;
    uint64_t runs, started_ns, counted_ns, first_round, limit;
    bool yields, cancelled;
    struct order cancel;
};

static struct job_slot slots[WORKER_JOB_SLOTS];
static uint64_t taken; /* a bit for each */
static TAILQ_HEAD(, run_queue) turns[2] = {TAILQ_HEAD_INITIALIZER(turns[0]),
                                           TAILQ_HEAD_INITIALIZER(turns[1])};
static size_t runs;

static uint32_t index_of(const struct job_slot *slot)
{
    return (uint32_t)(slot - slots);
}

static struct run_queue *queue_of(const struct run *run)
{
    return &run->user->queues[run_is_express(run)];
}

static void dequeue(struct run *run)
{
    struct run_queue *queue = queue_of(run);
    if (run->urgent)
        TAILQ_REMOVE(&queue->urgent, run, link);
    else
        TAILQ_REMOVE(&queue->ordinary, run, link);
    TAILQ_REMOVE(&turns[run_is_express(run)], queue, link);
    if (--queue->waiting)
        TAILQ_INSERT_TAIL(&turns[run_is_express(run)], queue, link);
}

static void run_end(struct run *run, enum outcome outcome, const char *message)
{
    queue_of(run)->active--;
    runs--;
    run->state = RUN_IDLE;
    run->ended(run, outcome, message);
}

static void on_call_answered(struct order *order, uint32_t status)
{
    struct run *run = CONTAINER(order, struct run, order);
    if (run->usage)
        usage_add(run->usage, 0, 0, order->card_ns);
    run->call->round += status == LANE_CALL_DONE;
    run_end(run, status == LANE_CALL_DONE ? OUTCOME_HALTED : OUTCOME_FAILED, run->outputs);
}

static void send_call(struct run *run, uint32_t team, struct order order)
{
    dequeue(run);
    queue_of(run)->active++;
    run->state = RUN_ACTIVE;
    run->order = order;
    run->order.payload = run->call;
    run->order.payload_bytes = run->call->size_bytes + run->call->input_bytes;
    ring_send(team, &run->order);
}

/* The first idle team is preferred, because it is the one that polls for a whole message. */
static bool start_express(struct run *run)
{
    uint32_t best = ring_first_call_team();
    for (uint32_t i = 1; i < ring_call_teams() && ring_load(best); i++)
        if (ring_load(ring_first_call_team() + i) < ring_load(best))
            best = ring_first_call_team() + i;
    if (ring_load(best) >= RING_CALLS)
        return false;
    send_call(run, best,
              (struct order){.kind = ORDER_CALL,
                             .answer = run->outputs,
                             .answer_bytes = MAX(run->call->output_bytes, OP_MESSAGE_BYTES),
                             .answered = on_call_answered});
    return true;
}

static bool start_bulk(struct run *run)
{
    uint32_t held = queue_of(run)->active;
    if (__builtin_popcountll(~taken) <= (held ? SPARE_SLOTS : 0) ||
        held >= (run->urgent ? USER_URGENT_SLOTS : USER_SLOTS))
        return false;
    uint32_t index = (uint32_t)__builtin_ctzll(~taken);
    struct job_slot *slot = run->slot = &slots[index];
    struct board *board = &card.mapped->boards[index];
    taken |= UINT64_C(1) << index;
    *slot = (struct job_slot){.run = run,
                              .runs = slot->runs + 1,
                              .started_ns = loop_now_ns,
                              .counted_ns = loop_now_ns,
                              .first_round = run->call->round,
                              .limit = run->call->limit};
    ring_refresh_port(card.mapped->trays[index].report, sizeof card.mapped->trays[index].report, slot->runs);
    store_relaxed(&board->limit, slot->limit);
    store_relaxed(&board->round, slot->first_round);
    store_relaxed(&board->tiles, 0);
    send_call(run, RING_CONTROL,
              (struct order){.kind = ORDER_START, .slot = index, .serial = RING_TAG(slot->runs)});
    return true;
}

static void deal(int kind)
{
    for (struct run_queue *queue = TAILQ_FIRST(&turns[kind]); queue;) {
        struct run *run =
            TAILQ_EMPTY(&queue->urgent) ? TAILQ_FIRST(&queue->ordinary) : TAILQ_FIRST(&queue->urgent);
        bool started = kind == EXPRESS ? start_express(run) : start_bulk(run);
        queue = started ? TAILQ_FIRST(&turns[kind]) : kind == BULK ? TAILQ_NEXT(queue, link) : NULL;
    }
}

static void move_limit(struct job_slot *slot, uint64_t limit)
{
    struct board *board = &card.mapped->boards[index_of(slot)];
    if (limit < slot->limit)
        loop_expect();
    if (limit != slot->limit)
        store_then_load(&board->limit, limit, &board->round);
    slot->limit = limit;
}

void run_set_limit(struct run *run, uint64_t limit)
{
    if (run->state == RUN_ACTIVE) {
        if (!run_is_express(run) && !run->slot->yields)
            move_limit(run->slot, limit);
        return;
    }
    struct run_queue *queue = queue_of(run);
    run->call->limit = limit;
    if (run->state == RUN_WAITING && limit <= run->call->round) {
        dequeue(run);
        run->state = RUN_IDLE;
        runs--;
    } else if (run->state == RUN_IDLE && limit > run->call->round) {
        run->state = RUN_WAITING;
        runs++;
        /* Only a job's first run jumps the queue, or endless high jobs would keep their user's others out. */
        run->urgent = run->call->priority == PRIORITY_HIGH && !run->call->round;
        if (run->urgent)
            TAILQ_INSERT_TAIL(&queue->urgent, run, link);
        else
            TAILQ_INSERT_TAIL(&queue->ordinary, run, link);
        if (!queue->waiting++)
            TAILQ_INSERT_TAIL(&turns[run_is_express(run)], queue, link);
        deal(run_is_express(run));
    }
}

void run_cancel(struct run *run)
{
    if (run->state != RUN_ACTIVE || run_is_express(run) || run->slot->cancelled)
        return;
    run->slot->cancelled = true;
    run->slot->cancel = (struct order){.kind = ORDER_CANCEL, .slot = index_of(run->slot)};
    ring_send(RING_CONTROL, &run->slot->cancel);
}

uint64_t run_peek(struct run *run, uint64_t round_tiles)
{
    if (run->state != RUN_ACTIVE || run_is_express(run))
        return 0;
    const struct job_slot *slot = run->slot;
    const struct board *board = &card.mapped->boards[index_of(slot)];
    /* The worker starts on these outputs again only after it has published the next round. */
    for (uint64_t round; (round = __atomic_load_n(&board->round, __ATOMIC_SEQ_CST)) != run->call->round;) {
        const uint64_t *from = card.mapped->trays[index_of(slot)].outputs[round % 2];
        for (uint32_t i = 0; i < run->call->output_bytes / 8; i++)
            ((uint64_t *)run->outputs)[i] = __atomic_load_n(&from[i], __ATOMIC_ACQUIRE);
        run->call->round = round;
    }
    uint64_t word = load_relaxed(&board->tiles), tiles = word & ((UINT64_C(1) << BOARD_TILE_BITS) - 1);
    uint64_t before = (run->call->round - slot->first_round) * round_tiles;
    return word >> BOARD_TILE_BITS == (uint16_t)slot->runs && tiles > before
               ? MIN(tiles - before, round_tiles)
               : 0;
}

static void count_usage(struct job_slot *slot)
{
    if (slot->run->usage)
        usage_add(slot->run->usage, 0, 0, loop_now_ns - slot->counted_ns);
    slot->counted_ns = loop_now_ns;
}

void runs_count_usage(void)
{
    for (uint64_t left = taken; left; left &= left - 1)
        count_usage(&slots[__builtin_ctzll(left)]);
}

static void collect(struct job_slot *slot)
{
    struct run *run = slot->run;
    const void *port = card.mapped->trays[index_of(slot)].report;
    uint32_t head[3], tag = RING_TAG(slot->runs);
    char message[OP_MESSAGE_BYTES];
    if (run->order.unanswered || slot->cancel.unanswered || !port_peek(port, tag, head))
        return;
    if (head[0] <= OUTCOME_FINISHED) {
        char outputs[CALL_SMALL_BYTES]; /* a piece may lag, and the run's own must never be half new */
        if (!port_receive(port, card.tagged, tag, outputs, run->call->output_bytes))
            return;
        if (run->call->output_bytes)
            memcpy(run->outputs, outputs, run->call->output_bytes);
        run->call->round = (uint64_t)head[2] << 32 | head[1];
    } else if (head[0] == OUTCOME_FAILED && !port_receive(port, card.tagged, tag, message, sizeof message)) {
        return;
    } else {
        run_peek(run, 0);
    }
    count_usage(slot);
    taken &= ~(UINT64_C(1) << index_of(slot));
    run_end(run, head[0], message);
}

void run_poll(void)
{
    for (uint64_t left = taken; left; left &= left - 1) {
        struct job_slot *slot = &slots[__builtin_ctzll(left)];
        if (!TAILQ_EMPTY(&turns[BULK]) && !slot->yields && loop_now_ns - slot->started_ns > SLICE_NS) {
            move_limit(slot, 0);
            slot->yields = true;
        }
        collect(slot);
    }
    deal(BULK);
    deal(EXPRESS);
}

bool run_any(void)
{
    return runs;
}
