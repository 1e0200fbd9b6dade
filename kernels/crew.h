/* The life of a crew's member: it walks the call's tasks on its own copy of the call's memory, with no
 * scheduler.
 *
 * Of a layer each member runs a share, and they trade the results. All run the other tasks whole. Those are
 * built-in ops, so all get the same bits and fail alike. Member 0 is the captain: it takes the lane's
 * calls, and alone writes anything else to device memory. */
#ifndef KERNELS_CREW_H
#define KERNELS_CREW_H

#include "kernels/crew_lane.h"

#define CREW_FIRST_TASK ((uint32_t)offsetof(struct crew_member, tasks))

/* Clears what a call expects to be zeros. A barrier must follow. */
WORKER_FUNCTION void crew_clear(const struct team *team)
{
    team_clear(crew_area() + team->call.clear_offset, (uint32_t)team->call.clear_bytes);
}

/* False if the team got no seat. */
WORKER_STAGE bool crew_join(uint32_t serial)
{
    struct team *team = team_self();
    bool seated = false;
    if (TEAM_LEADER) {
        uint64_t word;
        enum muster_result result = muster_attend(team, &word);
        seated = result == MUSTER_SEATED;
        if (seated) {
            crew_self()->serial = serial;
            crew_self()->slot = MUSTER_SLOT(word);
            crew_self()->rank = MUSTER_TAKEN(word);
            crew_self()->members = MUSTER_SEATS(word);
            if (crew_is_captain())
                store_relaxed(&crew_board()->members, MUSTER_SEATS(word));
        } else if (result == MUSTER_CALLED_OFF) {
            team->position = worker_setup.state->slots[MUSTER_SLOT(word)].position;
            slot_open(team, MUSTER_SLOT(word));
        }
    }
    if (!team_any(seated))
        return false;
    crew_set_up(team);
    crew_clear(team);
    team_beat(team);
    if (TEAM_LEADER)
        team_mark(team, crew_self()->tasks[0].mark);
    team_sync();
    return true;
}

/* The leader's, in the captain: waits until the crew's memory is its alone, and notes how the call has ended.
 */
WORKER_FUNCTION void crew_dismiss(struct team *team, bool has_call)
{
    const struct crew_member *member = crew_self();
    struct slot *slot = &worker_setup.state->slots[member->slot];
    struct position *at = &team->position;
    while (acquire_device(&slot->crew.departed) + member->members != 1)
        crew_pause(0);
    muster_unbook(member->members);
    TEAM_NO_UNROLL
    for (uint32_t i = 0; i < member->task_count; i++) {
        const struct op_tile *tile = &member->tasks[i].tile;
        at->verdict |= tile->verdict ? SLOT_VERDICT(tile->verdict) : 0;
        if (tile->verdict == OP_VERDICT_FAIL)
            team_copy_message(tile, slot->message);
    }
    /* A cancelled call of a lane gets no reply, which is what one that never came needs. */
    at->verdict |= has_call ? 0 : SLOT_VERDICT(OUTCOME_CANCELLED);
    at->calls -= !has_call;
    if (has_call && crew_serves_lane())
        crew_next_place(team);
    slot->crew.request = member->request;
    slot->crew.place = member->place;
    at->round += slot_outcome(at->verdict) <= OUTCOME_FINISHED;
    slot->crew.calls += member->inputs.tag - !has_call;
    store_relaxed(&crew_board()->crewed, slot->crew.calls);
    store_relaxed(&crew_board()->members, 0);
}

/* Ends the team's part in its crew, after a barrier. With `has_call`, one is in hand and unanswered. */
WORKER_STAGE void crew_leave(bool has_call)
{
    struct team *team = team_self();
    uint32_t index = crew_self()->slot, bytes = crew_self()->used_bytes;
    bool captain = crew_is_captain();
    if (has_call)
        team_beat(team);
    if (captain) {
        if (TEAM_LEADER)
            crew_dismiss(team, has_call);
        team_sync();
        crew_copy_spans(&team->call, true);
    }
    team_sync();
    /* The next crew may be another user's. */
    team_clear(crew_self(), bytes);
    if (captain)
        slot_report(team, index);
    else if (TEAM_LEADER)
        (void)subtract_release_acquire(&worker_setup.state->slots[index].crew.departed, 1);
    team_sync();
}

/* After a lane's call and a barrier: answers it and waits for the next. False if the crew ends instead. */
WORKER_STAGE bool crew_next_call(void)
{
    struct team *team = team_self();
    struct crew_member *member = crew_self();
    bool captain = crew_is_captain(),
         goes_on = member->recalled == UINT32_MAX && member->inputs.tag < CREW_MAX_CALLS;
    if (captain && !crew_answers_early())
        crew_answer(team);
    if (captain && TEAM_CLERK)
        tally_stop(member->slot);
    team_beat(team);
    team_sync();
    crew_clear(team);
    crew_advance(team);
    if (TEAM_LEADER)
        team_mark(team, member->tasks[0].mark);
    team_sync();
    if (!captain) {
        goes_on = crew_gather(&member->inputs);
    } else {
        goes_on = goes_on && crew_await_request(team);
        if (TEAM_CLERK) /* with no call too, since the report at the crew's end stops it */
            tally_start(member->slot);
        if (member->members > 1) {
            crew_publish(&member->inputs, goes_on ? member->inputs.tag : CREW_END_TAG);
            team_sync(); /* an op may change its inputs */
        }
    }
    if (goes_on)
        team_beat(team);
    return goes_on;
}

/* After the task at this offset in the member's memory. Returns the next one's, or 0 if the team has left its
 * crew. An offset, unlike a pointer, fits the registers that an op preserves. */
WORKER_FUNCTION uint32_t crew_next_task(uint32_t at)
{
    struct crew_task *task = (struct crew_task *)crew_at(at);
    uint32_t then = task->then;
    if (then & CREW_THEN_SYNC) {
        team_sync();
        if (__builtin_expect(task->tile.verdict == OP_VERDICT_FAIL, false)) {
            crew_leave(true);
            return 0;
        }
    }
    if (__builtin_expect(then <= CREW_THEN_SYNC, true))
        return at + (uint32_t)sizeof *task;
    if (then & CREW_THEN_SEND_SHARE && crew_answers_early())
        crew_answer_share(team_self(), task);
    if (then & CREW_THEN_GATHER)
        (void)crew_gather(&task->results);
    if (then & CREW_THEN_ANSWER && crew_answers_early())
        crew_answer(team_self());
    if (then & CREW_THEN_MARK && TEAM_LEADER)
        team_mark(team_self(), task[1].mark);
    if (then & CREW_THEN_MARK && TEAM_CLERK) /* each of its tiles may take all the time that one is allowed */
        team_beat_on(team_self());
    if (!(then & CREW_THEN_END))
        return at + (uint32_t)sizeof *task;
    if (crew_serves_lane() && crew_next_call())
        return CREW_FIRST_TASK;
    crew_leave(!crew_serves_lane());
    return 0;
}

/* Sees an open muster through, and serves in its crew if that has a seat for the team. */
WORKER_FUNCTION void crew_serve(uint32_t serial)
{
    for (uint32_t at = crew_join(serial) ? CREW_FIRST_TASK : 0; at; at = crew_next_task(team_hide(at))) {
        struct crew_task *task = (struct crew_task *)crew_at(at);
        op_entry entry = task->entry;
        if (entry) {
            OP_CONVENTION
            entry(task->values, &task->tile);
        }
    }
}

#endif
