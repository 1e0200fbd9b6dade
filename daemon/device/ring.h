/* The loop's side of the rings: sends orders to express teams and collects their answers. Loop thread. */
#ifndef DAEMON_DEVICE_RING_H
#define DAEMON_DEVICE_RING_H

#include "daemon/base/loop.h"
#include "kernels/layout.h"

/* Takes every order about job slots, so that they arrive in the order sent. */
#define RING_CONTROL 0u

/* The order, its payload and its answer's memory stay the sender's, and must last until it is answered. */
struct order {
    STAILQ_ENTRY(order) link;
    enum order_kind kind;
    uint32_t slot, serial;
    const void *payload;
    void *answer;
    uint32_t payload_bytes, answer_bytes;
    uint32_t card_ns; /* of an ORDER_CALL, once it is answered */
    bool unanswered;
    void (*answered)(struct order *order, uint32_t value); /* may be NULL */
};

/* Wakes a parked worker. An order that does not fit yet waits its turn. */
void ring_send(uint32_t team, struct order *order);
/* Orders sent to the team and not yet answered. */
uint32_t ring_load(uint32_t team);
void ring_poll(void);
/* Whether any order is unanswered. */
bool ring_any(void);

/* Small calls go to the teams from ring_first_call_team(), and lanes to those from ring_first_lane_team(). */
uint32_t ring_first_call_team(void);
uint32_t ring_call_teams(void);
uint32_t ring_first_lane_team(void);

/* Call before message number `sequence` goes through a port that the daemon shares with the worker. Now and
 * then it wipes the payload, so that no piece lasts until its tag comes round again. */
void ring_refresh_port(void *port, size_t size_bytes, uint64_t sequence);

#endif
