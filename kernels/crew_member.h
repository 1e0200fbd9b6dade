/* A crew member's fast memory: set up from the plan when it joins, and written back when the crew ends. */
#ifndef KERNELS_CREW_MEMBER_H
#define KERNELS_CREW_MEMBER_H

#include "kernels/slot.h"

WORKER_FUNCTION unsigned char *crew_at(uint32_t offset)
{
    return (unsigned char *)crew_self() + offset;
}

WORKER_FUNCTION unsigned char *crew_area(void)
{
    return (unsigned char *)&crew_self()->inputs + crew_self()->inputs.first;
}

WORKER_FUNCTION bool crew_is_captain(void)
{
    return crew_self()->rank == 0;
}

WORKER_FUNCTION bool crew_serves_lane(void)
{
    return crew_self()->slot >= WORKER_JOB_SLOTS;
}

WORKER_FUNCTION struct board *crew_board(void)
{
    return &worker_setup.mapped->boards[crew_self()->slot];
}

WORKER_FUNCTION const struct crew_span *crew_spans(const struct call *call)
{
    return (const struct crew_span *)(muster_plan(call) + 1);
}

/* Copies the spans to the member's memory, or `back` from it. */
WORKER_FUNCTION void crew_copy_spans(const struct call *call, bool back)
{
    TEAM_NO_UNROLL
    for (uint32_t i = 0, count = muster_plan(call)->span_count; i < count; i++) {
        struct crew_span span = crew_spans(call)[i];
        void *device = team_pointer(span.address ? span.address : call->area), *own = crew_at(span.offset);
        team_copy(back ? device : own, back ? own : device, span.bytes);
    }
}

/* The trade that fills `first` and `second`, as it is written at `at` for the crew's first call. */
WORKER_FUNCTION struct op_trade crew_trade_at(const struct op_trade *at, uint64_t words, uint32_t items,
                                              uint32_t first, uint32_t second)
{
    uint32_t own = (uint32_t)((const unsigned char *)at - crew_at(0));
    bool single = first == second;
    struct op_trade trade = {words,       single ? (items + 1) / 2 : items, 1,
                             first - own, second - own + (single ? 4 : 0),  single ? 8u : 4u};
    return trade;
}

WORKER_FUNCTION const struct call_node *crew_node(const struct call *call, const struct crew_step *step)
{
    return (const struct call_node *)team_pointer(call->nodes + step->node);
}

WORKER_FUNCTION uint32_t crew_items(const struct call *call, const struct crew_step *step)
{
    return (uint32_t)node_steps(crew_node(call, step))[step->step].items;
}

WORKER_FUNCTION bool crew_shares(const struct crew_step *step)
{
    return step->unit && crew_self()->members > 1;
}

/* Where the share of the member of this rank starts. The captain's is never empty. */
WORKER_FUNCTION uint32_t crew_share_start(const struct call *call, const struct crew_step *step,
                                          uint32_t rank)
{
    uint32_t items = crew_items(call, step), units = (items + step->unit - 1) / step->unit;
    uint32_t start = (units * rank + crew_self()->members - 1) / crew_self()->members * step->unit;
    return start < items ? start : items;
}

/* Whether this member has a share of a step, which then awaits the step before. */
WORKER_FUNCTION bool crew_has_share(const struct call *call, const struct crew_step *step)
{
    uint32_t rank = crew_self()->rank;
    return crew_shares(step) && crew_share_start(call, step, rank) < crew_share_start(call, step, rank + 1);
}

WORKER_FUNCTION struct op_trade crew_results(const struct op_trade *at, const struct call *call,
                                             const struct crew_step *step)
{
    return crew_trade_at(at, call->area + muster_plan(call)->exchange_offset + 16ull * step->trade,
                         crew_items(call, step), 16u * step->places[step->outs[0]],
                         16u * step->places[step->outs[1]]);
}

/* One thread's: cuts this member's share out of a task that has all of its step. */
WORKER_FUNCTION void crew_share_task(const struct call *call, struct crew_task *task,
                                     const struct crew_step *step)
{
    uint32_t items = crew_items(call, step);
    task->results = crew_results(&task->results, call, step);
    task->tile.put = task->results.words;
    task->tile.begin = crew_share_start(call, step, crew_self()->rank);
    task->tile.end = crew_share_start(call, step, crew_self()->rank + 1);
    if (task->tile.begin == task->tile.end)
        task->entry = NULL;
    if (crew_is_captain() && items % 2 && step->outs[0] == step->outs[1])
        for (uint64_t half = 0; half < 2; half++)
            store_relaxed((uint64_t *)team_pointer(task->tile.put) +
                              2 * half * muster_plan(call)->exchange_words + items,
                          (uint64_t)CREW_END_TAG << 32);
}

/* One thread's. */
WORKER_FUNCTION void crew_set_task(const struct team *team, const struct crew_step *step, uint32_t number)
{
    const struct call *call = &team->call;
    const struct call_node *node = crew_node(call, step);
    struct crew_task *task = &crew_self()->tasks[number];
    struct op_tile *tile = &task->tile;
    bool last = number + 1 == muster_plan(call)->step_count;
    tile->begin = tile->index = 0;
    tile->end = (long long)node_steps(node)[step->step].items;
    tile->repeat = step->repeat;
    tile->round = (long long)team->position.round + 1;
    tile->call = (long long)team->position.calls;
    tile->shared = team->tile.shared;
    tile->step = step->step;
    tile->verdict = OP_VERDICT_NONE;
    tile->put = tile->awaited.count = 0;
    tile->awaited.tag = 1;
    task->entry = worker_setup.entries[node->op];
    task->mark = node->op + 1u;
    task->then = last ? CREW_THEN_END : step->loaded || step[1].loaded ? CREW_THEN_MARK : 0;
    bool in_shares = step->answer == CREW_ANSWER_IN_SHARES && crew_shares(step) && call->tagged;
    if (step->answer && !in_shares && crew_is_captain())
        task->then |= CREW_THEN_ANSWER;
    if (!crew_shares(step)) {
        task->then |= CREW_THEN_SYNC;
        return;
    }
    crew_share_task(call, task, step);
    if (number && task->entry && crew_shares(step - 1))
        tile->awaited = crew_results(&tile->awaited, call, step - 1);
    if (last || task->then & CREW_THEN_ANSWER || !crew_has_share(call, step + 1))
        task->then |= CREW_THEN_GATHER;
    if (in_shares)
        task->then |= CREW_THEN_SYNC | CREW_THEN_SEND_SHARE;
}

/* Copies what a task reads from device memory, as far as there is room from offset `at` to `end`, and returns
 * the offset behind that. Under MPS every launch of another program empties the SM's cache, and each step
 * would wait for its weights, and again for its bias, behind that program's traffic. */
WORKER_FUNCTION uint32_t crew_hold(const struct call *call, const struct crew_step *step,
                                   struct crew_task *task, uint32_t at, uint32_t end)
{
    TEAM_NO_UNROLL
    for (const struct crew_held *held = step->held; held < step->held + CREW_MAX_HELD && held->bytes;
         held++) {
        uint64_t first = held->by_item ? (uint64_t)task->tile.begin * held->bytes / 16 * 16 : 0,
                 bytes =
                     ((held->by_item ? (uint64_t)task->tile.end : 1) * held->bytes + 15) / 16 * 16 - first;
        if (bytes > end - at)
            continue;
        team_copy(crew_at(at), team_pointer(crew_node(call, step)->words[held->value] + first),
                  (uint32_t)bytes);
        if (TEAM_LEADER)
            task->values[held->value] = (uintptr_t)crew_at(at) - first;
        at += (uint32_t)bytes;
    }
    return at;
}

/* The leader's. */
WORKER_FUNCTION void crew_set_member(const struct team *team)
{
    const struct call *call = &team->call;
    const struct crew_plan *plan = muster_plan(call);
    struct crew_member *member = crew_self();
    uint32_t area = crew_spans(call)->offset;
    member->inputs = crew_trade_at(&member->inputs, call->area + plan->exchange_offset,
                                   call->input_bytes ? call->input_bytes / 4 : 1, area, area);
    member->half_bytes = 16 * plan->exchange_words;
    member->task_count = plan->step_count;
    member->recalled = UINT32_MAX;
    member->used_bytes = plan->memory_bytes;
    if (crew_serves_lane()) {
        member->request = team->position.reply - PORT_BYTES(call->input_bytes);
        member->place = (uint32_t)((team->position.calls - 1) % call->depth);
    }
}

/* Takes the seat that the leader has noted, and ends with a barrier. */
WORKER_FUNCTION void crew_set_up(struct team *team)
{
    const struct call *call = &team->call;
    struct crew_member *member = crew_self();
    team_copy(&team->position, &worker_setup.state->slots[member->slot].position,
              sizeof(struct position) + sizeof(struct call));
    team_sync();
    team_change_owner(team);
    const struct crew_plan *plan = muster_plan(call);
    const struct crew_step *steps = (const struct crew_step *)(crew_spans(call) + plan->span_count);
    if (TEAM_LEADER)
        crew_set_member(team);
    TEAM_EACH_FROM (i, plan->step_count, TEAM_WIDTH * 7 / 8)
        crew_set_task(team, &steps[i], i);
    TEAM_EACH_FROM (i, plan->step_count * CREW_MAX_VALUES, TEAM_WIDTH / 16) {
        const struct crew_step *step = &steps[i / CREW_MAX_VALUES];
        const struct call_node *node = crew_node(call, step);
        uint32_t value = i % CREW_MAX_VALUES, place = step->places[value];
        if (value < node->value_count)
            member->tasks[i / CREW_MAX_VALUES].values[value] =
                place ? (uintptr_t)crew_at(place * 16) : node->words[value];
    }
    crew_copy_spans(call, false);
    team_sync();
    if (!plan->room_bytes)
        return;
    uint32_t at = plan->memory_bytes, end = at + plan->room_bytes;
    TEAM_NO_UNROLL
    for (uint32_t i = 0; i < plan->step_count; i++)
        if (member->tasks[i].entry)
            at = crew_hold(call, &steps[i], &member->tasks[i], at, end);
    if (TEAM_LEADER)
        member->used_bytes = at;
    team_sync();
}

#endif
