/* How bulk teams let go of a lane's calls: slot_settle in kernels/slot.h, against the lane's express team and the
 * loop. The loop turns the lane off, waits until its calls have settled, and gives the slot to a new lane. It never
 * waits for ever, and no store of the old lane's lands in the new one. crew.pml covers the calls that a crew takes. */
#define CALLS 2

#define ACTORS CALLS /* a team for each call */

#define WORDS 3
#define SLOT_SETTLED 0
#define BOARD_SETTLED 1
#define SETTLING 2

#include "memory.inc"

byte taken, finished;
bool off;

/* A lane's call number i ends on team i - 1, once that has left the last lane's. */
active [ACTORS] proctype finisher()
{
    byte team = _pid - ACTORS * WORDS;
end:
    do
    :: atomic { taken == team + 1 && finished == team -> finished++ };
       STEP(STEP_WAIT_FOR_THE_LAST_FINISHER, !load(team, SETTLING));
       store(team, SETTLING, 1);
       STEP(STEP_FENCE_BEFORE_THE_SLOT, fence(team));
       store(team, SLOT_SETTLED, team + 1);
       STEP(STEP_FENCE_BEFORE_THE_BOARD, fence(team));
       store(team, BOARD_SETTLED, team + 1);
       STEP(STEP_FENCE_BEFORE_LETTING_GO, fence(team));
       store(team, SETTLING, 0)
    od
}

active proctype express()
{
end:
    do
    :: atomic { !off && taken < CALLS && memory[SLOT_SETTLED] == taken -> taken++ }
    od
}

active proctype loop()
{
    byte lane;
    for (lane : 1 .. 2) {
        off = true;
        memory[BOARD_SETTLED] >= taken;
        assert(memory[BOARD_SETTLED] == taken && finished == taken && memory[SLOT_SETTLED] == taken);
        memory[BOARD_SETTLED] = 0;
        atomic { taken = 0; finished = 0; memory[SLOT_SETTLED] = 0; off = false }
    }
}
