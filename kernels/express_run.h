/* The life of an express team: runs small calls tile by tile, and answers them.
 *
 * Every instruction between a doorbell and its answer is latency. So a hot lane's next call is set up ahead,
 * the books are kept in warps that small ops leave idle, and such a call stays within the inner loop of
 * express_live. */
#ifndef KERNELS_EXPRESS_RUN_H
#define KERNELS_EXPRESS_RUN_H

#include "kernels/express.h"

/* All that starting a tile takes, so that nothing is loaded between a doorbell and the op. */
struct express_work {
    op_entry entry; /* NULL if it has no code to run */
    const void *values;
    uint64_t *beat_address;
    uint64_t beat; /* odd; 0 but for the clerk */
};

WORKER_FUNCTION struct express_work express_first_work(const struct team *team)
{
    struct express_tile tile = team->tiles[0];
    op_entry entry = worker_setup.entries[tile.op];
    struct express_work work = {tile.items ? entry : NULL, (const char *)team + tile.values,
                                &worker_setup.state->beats[team->number],
                                TEAM_CLERK ? (team->beat + 1) | 1 : 0};
    return work;
}

/* Shows that the team is inside the op, and notes since when, or else that it has left the one before. */
WORKER_FUNCTION void express_beat(struct team *team, const struct express_work *work, bool inside)
{
    if (!work->beat)
        return;
    store_relaxed(work->beat_address, team->beat = work->beat - !inside);
    if (inside)
        team->turn.started_ns = worker_clock_ns();
}

/* The time that the answer tells: only the loop's calls have one. */
WORKER_FUNCTION uint32_t express_told_ns(const struct team *team, struct express_ending ending)
{
    uint64_t time_ns = ending.flags & EXPRESS_OF_LANE ? 0 : worker_clock_ns() - team->turn.started_ns;
    return time_ns < UINT32_MAX ? (uint32_t)time_ns : UINT32_MAX;
}

WORKER_FUNCTION void express_send(const struct team *team, struct express_ending ending,
                                  enum lane_status status, uint32_t time_ns, bool tagged, bool fences)
{
    team_send((struct word *)team_pointer(ending.port), tagged,
              word_make(status, ending.bytes, time_ns, ending.tag), (const char *)team + ending.offset,
              ending.bytes, fences);
}

/* Answers a call that has a verdict, and ends with a barrier. */
WORKER_FUNCTION void express_answer_verdict(struct team *team, struct express_ending ending, bool failed)
{
    if (failed) {
        if (TEAM_LEADER)
            team_copy_message(&team->tile, team->tile.message);
        if (TEAM_LEADER && ending.flags & EXPRESS_OF_LANE)
            tally_fail(team->express.lanes[team->turn.hot].slot);
        ending.offset = express_offset(team, team->tile.message);
        ending.bytes = OP_MESSAGE_BYTES;
    }
    team_sync();
    if (TEAM_LEADER)
        team->tile.verdict = OP_VERDICT_NONE;
    express_send(team, ending, failed ? LANE_CALL_FAILED : LANE_CALL_DONE, express_told_ns(team, ending),
                 ending.flags & EXPRESS_TAGGED, ending.flags & EXPRESS_FENCES);
    team_sync();
}

/* The second clerk's share of express_follow_call. */
WORKER_FUNCTION void express_count_call(struct team *team, struct express_ending ending)
{
    struct express_turn *turn = &team->turn;
    store_relaxed(&express_board(team, turn->hot)->round, turn->call++);
    if (ending.flags & EXPRESS_QUEUED) {
        turn->ending.queue = ending.queue + team->call.input_bytes;
        if (!--turn->queued)
            turn->ending.flags = (uint16_t)(ending.flags & ~EXPRESS_QUEUED);
    } else if (turn->batch > 1) {
        turn->ending.flags = (uint16_t)(ending.flags | EXPRESS_BATCHES);
    }
    turn->primed = true;
    turn->passes = 0;
    turn->all_lacks = 0;
}

/* Behind the answer to a lane's call: primes the lane, with the inputs of a call that waits. Ends with a
 * barrier. */
WORKER_FUNCTION void express_follow_call(struct team *team, struct express_ending ending)
{
    if (ending.flags & EXPRESS_OVERLAPS) {
        team_sync();
        express_clear(team);
    }
    if (ending.flags & EXPRESS_QUEUED)
        TEAM_EACH_FROM (i, team->call.input_bytes / 16, TEAM_WIDTH / 4)
            ((struct word *)express_area(team))[i] = ((struct word *)((char *)team + ending.queue))[i];
    if (TEAM_AMONG_CLERKS) {
        if (TEAM_CLERK)
            express_advance_lane(team);
        if (TEAM_SECOND_CLERK)
            express_count_call(team, ending);
        if (TEAM_THIRD_CLERK)
            express_set_first_tile(team);
        if (TEAM_FOURTH_CLERK)
            tally_add(team->express.lanes[team->turn.hot].slot, worker_clock_ns() - team->turn.started_ns);
    }
    team_sync();
}

/* Straight after a tile that is not the call's last: sets up the next. False if the tile has failed the call.
 * One barrier does, since a thread sees its own verdict, and every thread writes the same tile. */
WORKER_FUNCTION bool express_next_tile(struct team *team, uint32_t index, struct express_work *work)
{
    struct express_tile tile = team->tiles[index];
    if (team_any(team->tile.verdict == OP_VERDICT_FAIL))
        return false;
    work->entry = worker_setup.entries[tile.op];
    work->values = (const char *)team + tile.values;
    express_set_tile(team, tile);
    if (TEAM_CLERK) {
        team_mark(team, tile.op + 1u);
        team_beat_on(team);
    }
    return true;
}

/* Straight after a call's last tile: answers it. True if the lane's next call is ready to run. */
WORKER_FUNCTION bool express_end_call(struct team *team, struct express_work *work)
{
    struct express_ending ending = team->turn.ending;
    team_sync();
    uint32_t verdict = team->tile.verdict;
    if (__builtin_expect(!verdict && (ending.flags & (EXPRESS_FENCES | EXPRESS_OF_LANE)) == EXPRESS_OF_LANE,
                         true)) {
        express_send(team, ending, LANE_CALL_DONE, 0, true, false);
    } else if (!verdict && ending.flags & EXPRESS_OF_LANE) {
        express_send(team, ending, LANE_CALL_DONE, 0, ending.flags & EXPRESS_TAGGED, true);
    } else if (!verdict) {
        express_send(team, ending, LANE_CALL_DONE, express_told_ns(team, ending),
                     ending.flags & EXPRESS_TAGGED, ending.flags & EXPRESS_FENCES);
    } else {
        express_answer_verdict(team, ending, verdict == OP_VERDICT_FAIL);
    }
    *work = express_first_work(team);
    if (!(ending.flags & EXPRESS_OF_LANE)) {
        express_beat(team, work, false);
        if (TEAM_CLERK) {
            express_advance_ring(team, 1);
            loop_wake();
        }
        return false;
    }
    express_follow_call(team, ending);
    if (ending.flags & EXPRESS_QUEUED)
        return true;
    express_beat(team, work, false);
    if (ending.flags & EXPRESS_BATCHES && express_fetch_batch(team))
        return true;
    if (!(ending.flags & EXPRESS_ALONE))
        return false;
    return ending.flags & EXPRESS_TAGGED ? express_await_alone(team, true) : express_await_alone(team, false);
}

/* Returns when the worker is to leave. */
WORKER_FUNCTION void express_live(struct team *team)
{
    team_copy(&team->express, &worker_setup.state->express[team->number], sizeof team->express);
    team_sync();
    if (TEAM_LEADER)
        express_advance_ring(team, 0);
    while (express_find_call()) {
        team = team_opaque(team_self());
        struct express_work work = express_first_work(team);
        for (uint32_t next_tile;;) {
            express_beat(team, &work, true);
            do {
                if (work.entry) {
                    OP_CONVENTION
                    work.entry(work.values, &team->tile);
                }
                team = team_again(team);
                next_tile = team->turn.ending.next_tile;
            } while (next_tile && express_next_tile(team, next_tile, &work));
            if (!express_end_call(team, &work))
                break;
        }
    }
    team = team_self();
    team_sync();
    team_copy(&worker_setup.state->express[team->number], &team->express, sizeof team->express);
}

#endif
