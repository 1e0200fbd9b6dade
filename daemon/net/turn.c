/* Shares the loop's time among users. Some requests are short to send and long to serve, so a user who has
 * had a slice waits, on all connections, until the others have been heard. Loop thread. */
#include "daemon/net/conn.h"
#include "daemon/stats.h"

#define SLICE_NS (2 * MS_NS)

static TAILQ_HEAD(, conn) waiting = TAILQ_HEAD_INITIALIZER(waiting);
static uint64_t turn, charged_ns;
static bool lifted;

static bool has_time(struct user *user)
{
    if (user->turn != turn) {
        user->turn = turn;
        user->turn_ns = 0;
    }
    return user->turn_ns < SLICE_NS || lifted;
}

bool turn_begin_request(struct conn *conn)
{
    if (has_time(conn->user))
        return true;
    conn->awaits_turn = true;
    stats.counters.throttled_time++;
    TAILQ_INSERT_TAIL(&waiting, conn, turn_link);
    return false;
}

/* One look at the clock serves, since the loop's own was set when the request was read. */
void turn_end_request(struct conn *conn)
{
    uint64_t since_ns = MAX(charged_ns, loop_now_ns);
    charged_ns = uv_hrtime();
    conn->user->turn_ns += charged_ns - since_ns;
}

void turn_forget(struct conn *conn)
{
    if (conn->awaits_turn)
        TAILQ_REMOVE(&waiting, conn, turn_link);
    conn->awaits_turn = false;
}

void turn_next(void)
{
    turn++;
    if (TAILQ_EMPTY(&waiting))
        return;
    /* Serving one may close any other, so the search starts anew each time. */
    for (struct conn *conn = TAILQ_FIRST(&waiting); conn;) {
        if (has_time(conn->user)) {
            turn_forget(conn);
            conn_changed(conn);
            later_drain();
            conn = TAILQ_FIRST(&waiting);
        } else {
            conn = TAILQ_NEXT(conn, turn_link);
        }
    }
    turn++;
}

bool turn_is_awaited(void)
{
    return !TAILQ_EMPTY(&waiting);
}

void turn_lift(void)
{
    lifted = true;
    for (struct conn *conn; (conn = TAILQ_FIRST(&waiting));) {
        turn_forget(conn);
        conn_changed(conn);
    }
}
