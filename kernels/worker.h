/* The life of one team from launch to leaving, the same on a card and on a CPU. */
#ifndef KERNELS_WORKER_H
#define KERNELS_WORKER_H

#include <stddef.h>

#include "kernels/bulk.h"
#include "kernels/express.h"

/* Runs the tile that the team has set up and passed a barrier with, and ends with another. */
WORKER_FUNCTION void worker_run_tile(void)
{
    struct team *team = team_self();
    op_entry entry = team->entry;
    if (TEAM_CLERK)
        store_relaxed(&worker_setup.state->beats[team->number], ++team->beat);
    if (entry) {
        OP_CONVENTION
        entry(team->call.words, &team->tile);
    }
    team_sync();
    team = team_self();
    if (TEAM_CLERK)
        store_relaxed(&worker_setup.state->beats[team->number], ++team->beat);
}

WORKER_FUNCTION void worker_main(void *shared, uint32_t number, uint32_t serial)
{
    struct team *team = team_self();
    team_clear(shared, OP_TEAM_BYTES);
    team_clear(team, offsetof(struct team, express));
    team_sync();
    if (TEAM_LEADER) {
        team->tile.shared = shared;
        team->number = number;
        team->random = (number + serial) * 2654435761u;
        team->beat = load_relaxed(&worker_setup.state->beats[number]);
        team->hot = EXPRESS_RING;
    }
    team_sync();
    if (number < worker_setup.express_teams) {
        team_copy(&team->express, &worker_setup.state->express[number], sizeof team->express);
        while (express_find_call(team_self())) {
            do
                worker_run_tile();
            while (express_end_tile(team_self()));
        }
        team = team_self();
        team_copy(&worker_setup.state->express[team->number], &team->express, sizeof team->express);
    } else {
        while (bulk_find_tile(team_self(), serial)) {
            do
                worker_run_tile();
            while (bulk_end_tile(team_self(), serial));
        }
    }
    if (TEAM_LEADER)
        team_mark(team_self(), 0);
}

#endif
