/* How an express team serves its sources: it carries out orders, loads small calls for express_run.h and
 * hands large ones to a slot. */
#ifndef KERNELS_EXPRESS_H
#define KERNELS_EXPRESS_H

#include "kernels/express_hot.h"
#include "kernels/slot.h"

/* A larger payload is fetched in parts of this size, with the other sources served between them. It is a
 * whole number of pieces and of words, and takes an H100 about 5 us. */
#define EXPRESS_PART_BYTES (48u << 10)
/* A guess outlasts this many shorter orders, so that calls of a few sizes in turn all come in one pass. */
#define EXPRESS_GUESS_ORDERS 8u

/* What a team does next. */
enum express_move { EXPRESS_WATCH, EXPRESS_RUN, EXPRESS_LEAVE };

/* One thread's: makes a source hot, with a guess that its next message is as long as this one. */
WORKER_FUNCTION void express_heat(struct team *team, uint32_t source, bool tagged, uint32_t bytes)
{
    team->turn.hot = (uint8_t)source;
    team->turn.guess = (uint16_t)(tagged && PORT_PIECES(bytes) <= EXPRESS_MAX_GUESS ? PORT_PIECES(bytes) : 0);
    team->turn.primed = false;
}

/* One thread's: the same for the lane whose call the team holds. */
WORKER_FUNCTION void express_heat_lane(struct team *team, uint32_t source)
{
    const struct call *call = &team->call;
    struct express_turn *turn = &team->turn;
    express_heat(team, source, call->tagged && !call->crew, call->input_bytes);
    express_aim(team, source);
    turn->stride = LANE_STRIDE(call->input_bytes, call->output_bytes);
    turn->passes = 0;
    turn->call = (uint64_t)team->tile.call;
    turn->batch = (uint8_t)(call->tagged && !call->area && !turn->closing ? express_batch_size(team) : 1);
    if (turn->batch > 1)
        turn->ending.flags |= EXPRESS_BATCHES;
    if (team->express.lane_count == 1 && !turn->closing &&
        (!call->tagged || turn->guess == PORT_PIECES(call->input_bytes)))
        turn->ending.flags |= EXPRESS_ALONE;
}

/* Answers the order in hand, which is not a call. */
WORKER_FUNCTION void express_acknowledge(struct team *team, uint32_t value, uint32_t bytes, bool publishes)
{
    team_send((struct word *)team_pointer(express_ring_answer_port(team)), worker_setup.tagged,
              word_make(value, bytes, 0, express_tag(team, EXPRESS_RING)), team->bytes, bytes, publishes);
    team_sync();
    if (TEAM_LEADER) {
        express_advance_ring(team, 1);
        loop_wake();
    }
}

/* Fetches the next part of a lane's payload into the area, and ends with a barrier. Returns how many bytes
 * are still to come, or UINT32_MAX if this part is not all there. */
WORKER_FUNCTION uint32_t express_fetch_part(struct team *team, uint32_t source)
{
    const struct call *call = &team->call;
    bool parted = call->input_bytes > EXPRESS_PART_BYTES;
    uint32_t *fetched_bytes = &express_slot(team, source)->fetched_bytes,
             before = parted ? *fetched_bytes : 0;
    uint32_t left = call->input_bytes - before, bytes = left < EXPRESS_PART_BYTES ? left : EXPRESS_PART_BYTES;
    if (!team_receive(express_port(team, source) +
                          before / (call->tagged ? PORT_PIECE_BYTES : PORT_WORD_BYTES),
                      call->tagged, express_tag(team, source),
                      (call->area ? slot_area(team) : express_area(team)) + before, bytes))
        return UINT32_MAX;
    if (parted && TEAM_LEADER)
        *fetched_bytes = left == bytes ? 0 : before + bytes;
    return left - bytes;
}

/* `sighted` is whether the watch has brought all of the guess. */
WORKER_FUNCTION enum express_move express_serve_lane(struct team *team, uint32_t source, bool sighted)
{
    uint32_t index = team->express.lanes[source].slot;
    bool hot = source == team->turn.hot, primed = hot && team->turn.primed;
    bool bulk = team->express.lanes[source].bulk;
    if (!hot) {
        team_copy(&team->position, &express_slot(team, source)->position,
                  sizeof(struct position) + sizeof(struct call));
        team_sync();
        if (!bulk)
            express_load(team);
    }
    bool in_place = sighted && team->turn.guess == PORT_PIECES(team->call.input_bytes);
    if (in_place && bulk)
        team_copy(slot_area(team), express_area(team), team->call.input_bytes);
    uint32_t left = in_place ? 0 : express_fetch_part(team, source);
    if (!left && primed)
        return EXPRESS_RUN;
    team_sync();
    if (!left && bulk) { /* first, since the books can be kept while it runs */
        if (TEAM_LEADER) {
            team->position.reply = team->express.sources[source].port + PORT_BYTES(team->call.input_bytes);
            team->position.calls = team->express.sources[source].taken + 1;
        }
        slot_start(team, index, 0, team->call.limit);
    }
    if (TEAM_LEADER) {
        express_heat_lane(team, source);
        /* A head word without its payload is a client's doing, and must not cost the others a fetch in every
         * pass. */
        team->express.lanes[source].rest = left == UINT32_MAX ? EXPRESS_REST_PASSES : 0;
        team->turn.last_taken = source == team->turn.closing && (!left || left == UINT32_MAX);
        if (!left && bulk)
            express_advance_lane(team);
    }
    if (left || bulk)
        return EXPRESS_WATCH;
    express_prime(team);
    return EXPRESS_RUN;
}

/* The second half of an ORDER_LANE_OFF, after the lane's last call. */
WORKER_FUNCTION void express_close_lane(struct team *team)
{
    uint32_t source = team->turn.closing, taken = (uint32_t)team->express.sources[source].taken;
    team_sync();
    if (TEAM_LEADER) {
        tally_publish(team->express.lanes[source].slot);
        express_heat(team, EXPRESS_RING, false, 0);
        express_remove_lane(team, source);
        team->turn.closing = 0;
        team->turn.last_taken = false;
    }
    express_acknowledge(team, taken, 0, true);
}

/* Carries out an order that is not a call. */
WORKER_FUNCTION enum express_move express_obey(struct team *team, uint32_t kind, uint32_t index)
{
    struct worker_state *state = worker_setup.state;
    uint32_t bytes = 0;
    if (kind == ORDER_START) {
        slot_assign(team, index);
        team_copy(slot_area(team), express_area(team), team->call.input_bytes);
        slot_start(team, index, team->call.round, team->call.limit);
    } else if (kind == ORDER_LANE_ON) {
        slot_assign(team, index);
        if (TEAM_LEADER)
            express_add_lane(team, index, (const struct lane_places *)express_area(team));
    } else if (kind == ORDER_LANE_OFF) {
        /* A call that was written before the order counts as released. */
        if (TEAM_LEADER) {
            uint32_t source = express_find_lane(team, index);
            bool open = express_lane_is_open(team, source);
            uint32_t tag = express_tag(team, source);
            team->turn.closing = (uint8_t)source;
            team->turn.last_taken = !open || word_tag(acquire_word(express_port(team, source), tag)) != tag;
        }
        return EXPRESS_WATCH;
    } else if (kind == ORDER_PING) {
        bytes = (worker_setup.teams * 4 + 15) / 16 * 16;
        TEAM_EACH (i, bytes / 4)
            ((any32 *)team->bytes)[i] = (uint32_t)load_relaxed(&state->beats[i]);
        TEAM_EACH_ASIDE (i, WORKER_LANES)
            tally_publish(WORKER_JOB_SLOTS + i);
        team_sync();
    } else if (kind == ORDER_CANCEL && TEAM_LEADER) {
        or_relaxed(&state->slots[index].verdict, SLOT_VERDICT(OUTCOME_CANCELLED));
    } else if (kind == ORDER_LEAVE && TEAM_LEADER) {
        store_relaxed(&state->leave, team->position.serial);
        bulk_wake(WORKER_MAX_TEAMS);
    }
    express_acknowledge(team, 0, bytes, false);
    return kind == ORDER_LEAVE ? EXPRESS_LEAVE : EXPRESS_WATCH;
}

WORKER_FUNCTION enum express_move express_serve_ring(struct team *team, bool sighted)
{
    uint32_t kind = (uint8_t)team->turn.order, index = (uint32_t)team->turn.order >> 8,
             bytes = (uint32_t)(team->turn.order >> 32);
    bool whole = !team_any(bytes && !(sighted && PORT_PIECES(bytes) <= team->turn.guess));
    while (!whole)
        whole = team_receive(express_port(team, EXPRESS_RING), worker_setup.tagged,
                             express_tag(team, EXPRESS_RING), team->bytes, bytes);
    if (TEAM_CLERK) {
        bool is_shorter = team->turn.hot == EXPRESS_RING && PORT_PIECES(bytes) < team->turn.guess;
        team->turn.shorter = is_shorter ? (team->turn.shorter + 1) % EXPRESS_GUESS_ORDERS : 0;
        if (!team->turn.shorter)
            express_heat(team, EXPRESS_RING, worker_setup.tagged, bytes);
        if (kind != ORDER_PING)
            team->turn.passes = 0;
        if (kind == ORDER_CALL)
            express_aim(team, EXPRESS_RING);
    }
    if (kind != ORDER_CALL)
        return express_obey(team, kind, index);
    express_load(team);
    express_prime(team);
    return EXPRESS_RUN;
}

/* Waits for a message and serves it. */
WORKER_FUNCTION enum express_move express_serve(struct team *team)
{
    team_sync();
    if (TEAM_LEADER)
        team->choice = EXPRESS_NO_OTHER;
    team_sync();
    if (team->turn.last_taken) {
        express_close_lane(team);
        return EXPRESS_WATCH;
    }
    bool direct = team->turn.primed && team->turn.guess == PORT_PIECES(team->call.input_bytes);
    enum sighting sighting = express_watch(team);
    if (sighting == SIGHTING_HOT && direct)
        return EXPRESS_RUN;
    if (sighting == SIGHTING_NONE) {
        if (TEAM_LEADER) {
            express_heat(team, team->turn.hot, false, 0);
            team_mark(team, 0);
            team->turn.passes = EXPRESS_HOT_PASSES + 1;
        }
        return EXPRESS_WATCH;
    }
    uint32_t source = express_chosen(team);
    return source == EXPRESS_RING ? express_serve_ring(team, sighting == SIGHTING_HOT)
                                  : express_serve_lane(team, source, sighting == SIGHTING_HOT);
}

/* Returns true once a small call's first tile is set up, or false if the worker is to leave. */
WORKER_STAGE bool express_find_call(void)
{
    enum express_move move = EXPRESS_WATCH;
    while (move == EXPRESS_WATCH)
        move = express_serve(team_self());
    return move == EXPRESS_RUN;
}

#endif
