/* The life of one team from launch to leaving, the same on a card and on a CPU. */
#ifndef KERNELS_WORKER_H
#define KERNELS_WORKER_H

#include "kernels/bulk.h"
#include "kernels/express.h"

WORKER_FUNCTION void worker_main(struct team *team, void *shared, uint32_t number, uint32_t serial)
{
    team_clear(shared, OP_TEAM_BYTES);
    if (TEAM_LEADER) {
        team->tile.shared = shared;
        team->number = number;
        team->mark = 0;
        team->owner = 0;
        team->random = (number + serial) * 2654435761u;
        team->beat = load_relaxed(&worker_setup.state->beats[number]);
    }
    team_sync();
    if (number < worker_setup.express_teams)
        express_main(team);
    else
        bulk_main(team, serial);
    if (TEAM_LEADER)
        team_mark(team, 0);
}

#endif
