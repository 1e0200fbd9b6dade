/* How bulk teams let go of a lane's calls: slot_settle in kernels/slot.h, against the lane's express team and the
 * loop. The loop turns the lane off, waits until its calls have settled, and gives the slot to a new lane. It never
 * waits for ever, and never takes a call for settled that is not. */
#define CALLS 2

byte taken, finished;
byte slot_settled, board_settled;
bool settling, off;

proctype finisher(byte call)
{
    finished = call;
    !settling || !STEP_WAIT_FOR_THE_LAST_FINISHER;
    settling = true;
    if
    :: STEP_TELL_THE_LOOP_LAST -> slot_settled = call; board_settled = call
    :: else -> board_settled = call; slot_settled = call
    fi;
    settling = false
}

active proctype express()
{
end:
    do
    :: atomic { !off && taken < CALLS && slot_settled == taken -> taken++; run finisher(taken) }
    od
}

active proctype loop()
{
    byte lane;
    for (lane : 1 .. 2) {
        off = true;
        board_settled >= taken;
        assert(board_settled == taken && finished == taken && slot_settled == taken);
        board_settled = 0;
        atomic { taken = 0; finished = 0; slot_settled = 0; off = false }
    }
}
