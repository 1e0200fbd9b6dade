/* An express team: polls its ring and its lanes, runs small calls on the spot and hands large ones to a slot.
 *
 * The source that it served last is hot: as many words of that port as the last message had are read in every
 * pass, so the next message arrives with its doorbell. Every other source costs one word a pass. */
#ifndef KERNELS_EXPRESS_H
#define KERNELS_EXPRESS_H

#include "kernels/slot.h"

/* Sources are the lanes by number, then the ring. */
#define EXPRESS_RING WORKER_LANES
#define EXPRESS_SOURCES (WORKER_LANES + 1)

/* The same in all the team's threads, but for `word`. */
struct poll {
    uint32_t hot;     /* if a lane, the team holds its call */
    uint32_t guess;   /* pieces read with the hot head word */
    uint32_t passes;  /* since the last call */
    uint32_t waiting; /* this thread's piece was read and lacks its tag */
    struct word word;
};

WORKER_FUNCTION struct word *express_port(const struct team *team, uint32_t source)
{
    if (source != EXPRESS_RING)
        return (struct word *)team_pointer(team->express.requests[source]);
    return (struct word *)worker_setup.mapped->rings[team->number]
        .places[team->express.sequence % RING_DEPTH]
        .order;
}

WORKER_FUNCTION uint32_t express_tag(const struct team *team, uint32_t source)
{
    return source == EXPRESS_RING ? RING_TAG(team->express.sequence)
                                  : (uint32_t)team->express.calls[source] + 1;
}

/* One thread's: whether a source's head word, just read, starts a message that can be taken now. */
WORKER_FUNCTION bool express_is_due(struct team *team, uint32_t source, struct word head)
{
    if (word_tag(head) != express_tag(team, source))
        return false;
    if (source == EXPRESS_RING) {
        team->claimed = head.low;
        team->position.serial = (uint32_t)head.high;
        return true;
    }
    if (team->express.rest[source]) {
        team->express.rest[source]--;
        return false;
    }
    return !team->express.bulk[source] ||
           acquire_device(&worker_setup.state->slots[WORKER_JOB_SLOTS + source].settled) ==
               team->express.calls[source];
}

/* One pass over the bus, with one read in each thread, so that all are in flight together. True if something
 * is due; team->choice is then how far the first such source comes behind the hot one. */
WORKER_FUNCTION bool express_poll(struct team *team, struct poll *poll)
{
    bool due = false;
    for (uint32_t role = team_thread(); role < EXPRESS_MAX_GUESS + 1 + EXPRESS_SOURCES; role += TEAM_WIDTH) {
        bool wide = role <= EXPRESS_MAX_GUESS;
        uint32_t source = wide ? poll->hot : role - EXPRESS_MAX_GUESS - 1, index = wide ? role : 0;
        const struct word *port = express_port(team, source);
        poll->waiting = false;
        if (!port || (wide ? index > poll->guess : source == poll->hot))
            continue;
        poll->word = acquire_word(port + index);
        if (index) {
            poll->waiting = word_tag(poll->word) != express_tag(team, source);
        } else if (express_is_due(team, source, poll->word)) {
            team_lower(&team->choice,
                       (int32_t)((source + EXPRESS_SOURCES - 1 - poll->hot) % EXPRESS_SOURCES));
            due = true;
        }
    }
    return team_any(due);
}

/* Takes a message's payload from the words that the pass has read, or else from its port. Ends with a
 * barrier. */
WORKER_FUNCTION bool express_take(const struct team *team, struct poll *poll, uint32_t source, bool tagged,
                                  void *payload, uint32_t bytes)
{
    uint32_t pieces = PORT_PIECES(bytes), thread = team_thread();
    bool mine = thread && thread <= pieces, guessed = source == poll->hot && pieces <= poll->guess;
    poll->hot = source;
    poll->guess = tagged && pieces <= EXPRESS_MAX_GUESS ? pieces : 0;
    if (guessed) {
        if (mine)
            piece_deposit(payload, bytes, thread - 1, poll->word);
        if (!team_any(mine && poll->waiting))
            return true;
    }
    return team_receive(express_port(team, source), tagged, express_tag(team, source), payload, bytes);
}

WORKER_FUNCTION unsigned char *express_area(struct team *team)
{
    return team->bytes + team->call.size_bytes;
}

WORKER_FUNCTION void express_relocate(struct team *team)
{
    for (uint32_t i = team_thread(); i < team->call.value_count; i += TEAM_WIDTH)
        if (team->call.relocate >> i & 1)
            team->call.words[i] += (uintptr_t)express_area(team);
}

/* Runs a call whose area is in the team's memory, and answers it. A lane counts it on its board first. */
WORKER_FUNCTION void express_run(struct team *team, uint32_t source)
{
    const struct call *call = &team->call;
    team_clear(express_area(team) + call->clear_offset, (uint32_t)call->clear_bytes);
    bool failed = false, first = true;
    for (uint32_t step = 0; step < call->step_count && !failed; step++) {
        for (uint32_t repeat = 0; repeat < call_steps(call)[step].repeats && !failed; repeat++) {
            if (!first)
                team_sync();
            first = false;
            team_run_tile(team, step, repeat, 1, 0);
            failed = team->tile.verdict == OP_VERDICT_FAIL;
        }
    }
    if (first)
        team_sync();
    if (failed)
        team_pad_message(team);
    bool lane = source != EXPRESS_RING;
    uint32_t bytes = failed ? OP_MESSAGE_BYTES : call->output_bytes;
    void *port =
        lane ? team_pointer(team->position.reply)
             : worker_setup.mapped->rings[team->number].places[team->express.sequence % RING_DEPTH].answer;
    if (lane && team_thread() == TEAM_WIDTH - 1)
        store_relaxed(&worker_setup.mapped->boards[WORKER_JOB_SLOTS + source].round,
                      team->express.calls[source] + 1);
    team_send((struct word *)port, lane ? call->tagged : worker_setup.tagged,
              word_make(failed ? LANE_CALL_FAILED : LANE_CALL_DONE, bytes, 0, express_tag(team, source)),
              failed ? (const void *)team->tile.message : express_area(team) + call->output_offset, bytes,
              call->publishes);
}

WORKER_FUNCTION void express_serve_lane(struct team *team, struct poll *poll, uint32_t lane)
{
    uint32_t index = WORKER_JOB_SLOTS + lane;
    if (lane != poll->hot) {
        team_copy(&team->position, &worker_setup.state->slots[index].position,
                  sizeof(struct position) + sizeof(struct call));
        team_sync();
        express_relocate(team);
    }
    bool bulk = team->call.area;
    bool whole = express_take(team, poll, lane, team->call.tagged,
                              bulk ? slot_area(team) : express_area(team), team->call.input_bytes);
    if (whole && bulk) {
        if (TEAM_LEADER)
            team->position.calls = team->express.calls[lane] + 1;
        slot_start(team, index, 0, 1);
    } else if (whole) {
        express_run(team, lane);
    }
    team_sync();
    if (TEAM_LEADER && whole)
        team->express.calls[lane]++;
    /* A head word without its payload is a client's doing, and must not cost the others a fetch in every
     * pass. */
    if (TEAM_LEADER && !whole)
        team->express.rest[lane] = EXPRESS_REST_PASSES;
}

WORKER_FUNCTION void express_lane_on(struct team *team, uint32_t index)
{
    slot_assign(team, index);
    if (TEAM_LEADER) {
        const struct lane_ports *ports = (const struct lane_ports *)express_area(team);
        struct slot *slot = &worker_setup.state->slots[index];
        uint32_t lane = index - WORKER_JOB_SLOTS;
        slot->position.reply = ports->reply;
        store_relaxed(&slot->settled, team->call.round);
        team->express.requests[lane] = ports->request;
        team->express.calls[lane] = team->call.round;
        team->express.rest[lane] = 0;
        team->express.bulk[lane] = team->call.area != 0;
    }
}

/* Returns how many calls the lane has taken. One that was written before the order counts as released. */
WORKER_FUNCTION uint32_t express_lane_off(struct team *team, struct poll *poll, uint32_t lane)
{
    if (team_any(TEAM_LEADER && express_is_due(team, lane, acquire_word(express_port(team, lane)))))
        express_serve_lane(team, poll, lane);
    if (TEAM_LEADER)
        team->express.requests[lane] = 0;
    team_sync();
    poll->hot = EXPRESS_RING;
    poll->guess = 0;
    return (uint32_t)team->express.calls[lane];
}

/* Carries out any order but a call, and answers it. */
WORKER_FUNCTION void express_obey(struct team *team, struct poll *poll, uint32_t kind, uint32_t index)
{
    struct worker_state *state = worker_setup.state;
    uint32_t value = 0, bytes = 0;
    if (kind == ORDER_START) {
        slot_assign(team, index);
        team_copy(slot_area(team), express_area(team), team->call.input_bytes);
        slot_start(team, index, team->call.round, team->call.limit);
    } else if (kind == ORDER_LANE_ON) {
        express_lane_on(team, index);
    } else if (kind == ORDER_LANE_OFF) {
        value = express_lane_off(team, poll, index - WORKER_JOB_SLOTS);
    } else if (kind == ORDER_PING) {
        bytes = (worker_setup.teams * 4 + 15) / 16 * 16;
        for (uint32_t i = team_thread(); i < bytes / 4; i += TEAM_WIDTH)
            ((any32 *)team->bytes)[i] = (uint32_t)load_relaxed(&state->beats[i]);
        team_sync();
    } else if (kind == ORDER_CANCEL && TEAM_LEADER) {
        or_relaxed(&state->slots[index].verdict, SLOT_VERDICT(OUTCOME_CANCELLED));
    } else if (kind == ORDER_LEAVE && TEAM_LEADER) {
        store_relaxed(&state->leave, team->position.serial);
        bulk_wake(WORKER_MAX_TEAMS);
    }
    team_send((struct word *)worker_setup.mapped->rings[team->number]
                  .places[team->express.sequence % RING_DEPTH]
                  .answer,
              worker_setup.tagged, word_make(value, bytes, 0, RING_TAG(team->express.sequence)), team->bytes,
              bytes, kind == ORDER_LANE_OFF);
}

/* Returns the order's kind. */
WORKER_FUNCTION uint32_t express_serve_ring(struct team *team, struct poll *poll)
{
    uint32_t kind = (uint8_t)team->claimed, index = (uint32_t)team->claimed >> 8;
    while (!express_take(team, poll, EXPRESS_RING, worker_setup.tagged, team->bytes,
                         (uint32_t)(team->claimed >> 32)))
        poll->guess = 0;
    if (kind == ORDER_CALL) {
        express_relocate(team);
        express_run(team, EXPRESS_RING);
    } else {
        express_obey(team, poll, kind, index);
    }
    team_sync();
    if (TEAM_LEADER) {
        team->express.sequence++;
        loop_wake();
    }
    return kind;
}

WORKER_FUNCTION void express_main(struct team *team)
{
    struct express_memory *saved = &worker_setup.state->express[team->number];
    struct poll poll = {EXPRESS_RING, 0, 0, false, {0, 0}};
    team_copy(&team->express, saved, sizeof *saved);
    for (uint32_t kind = ORDER_CALL; kind != ORDER_LEAVE;) {
        if (TEAM_LEADER)
            team->choice = EXPRESS_SOURCES;
        team_sync();
        for (uint32_t ticket = express_ticket(); !express_poll(team, &poll); ticket = express_ticket()) {
            poll.passes += poll.passes < INT32_MAX;
            if (poll.passes >= EXPRESS_HOT_PASSES) {
                poll.guess = 0;
                if (TEAM_LEADER)
                    team_mark(team, 0);
            }
            express_idle(team, ticket, poll.passes);
        }
        uint32_t source = (poll.hot + 1 + (uint32_t)team->choice) % EXPRESS_SOURCES;
        kind = ORDER_CALL;
        if (source == EXPRESS_RING)
            kind = express_serve_ring(team, &poll);
        else
            express_serve_lane(team, &poll, source);
        if (kind != ORDER_PING)
            poll.passes = 0;
    }
    team_sync();
    team_copy(saved, &team->express, sizeof *saved);
}

#endif
