/* Writes orders into the rings and reads answers out of them. Loop thread. */
#include "daemon/device/ring.h"

#include <string.h>

#include "daemon/device/backend.h"
#include "daemon/device/residence.h"
#include "proto/port.h"

#define MAX_CALL_TEAMS 6u
#define WARM_ANSWERS 2
#define REFRESH_MESSAGES (1u << 20)

static struct ring_end {
    uint64_t sent, answered;
    uint32_t load;
    struct order *places[RING_DEPTH];
    STAILQ_HEAD(, order) waiting;
} ends[WORKER_MAX_EXPRESS];

static uint32_t loaded_teams; /* a bit for each */

uint32_t ring_first_call_team(void)
{
    return card.express_teams > 2;
}

uint32_t ring_call_teams(void)
{
    return MIN(MAX(card.express_teams * 3 / 8, 1), MAX_CALL_TEAMS);
}

uint32_t ring_first_lane_team(void)
{
    return MIN(ring_first_call_team() + ring_call_teams(), card.express_teams - 1);
}

uint32_t ring_load(uint32_t team)
{
    return ends[team].load;
}

void ring_refresh_port(void *port, size_t size_bytes, uint64_t sequence)
{
    if (sequence % REFRESH_MESSAGES == REFRESH_MESSAGES - 1)
        memset((char *)port + PORT_WORD_BYTES, 0, size_bytes - PORT_WORD_BYTES);
}

static void write_order(uint32_t team, struct order *order)
{
    struct ring_end *end = &ends[team];
    __typeof__(card.mapped->rings[0].places[0]) *place =
        &card.mapped->rings[team].places[end->sent % RING_DEPTH];
    ring_refresh_port(place->order, sizeof place->order, end->sent / RING_DEPTH);
    ring_refresh_port(place->answer, sizeof place->answer, end->sent / RING_DEPTH);
    port_send(place->order, card.tagged, RING_TAG(end->sent),
              (uint32_t[]){order->kind | order->slot << 8, order->payload_bytes, order->serial},
              order->payload, order->payload_bytes);
    end->places[end->sent++ % RING_DEPTH] = order;
    backend->ordered();
}

void ring_send(uint32_t team, struct order *order)
{
    struct ring_end *end = &ends[team];
    order->unanswered = true;
    if (end->load < RING_DEPTH) {
        write_order(team, order);
    } else {
        if (end->load == RING_DEPTH)
            STAILQ_INIT(&end->waiting);
        STAILQ_INSERT_TAIL(&end->waiting, order, link);
    }
    end->load++;
    loaded_teams |= 1u << team;
    if (order->kind != ORDER_PING)
        loop_expect();
    if (order->kind != ORDER_PING && order->kind != ORDER_LEAVE)
        residence_need();
}

static bool collect(uint32_t team)
{
    struct ring_end *end = &ends[team];
    struct order *order = end->places[end->answered % RING_DEPTH];
    const void *port = card.mapped->rings[team].places[end->answered % RING_DEPTH].answer;
    uint32_t head[3], tag = RING_TAG(end->answered);
    if (!port_peek(port, tag, head) || !port_receive(port, card.tagged, tag, order->answer,
                                                     MIN(head[LANE_REPLY_BYTES], order->answer_bytes)))
        return false;
    end->answered++;
    if (--end->load >= RING_DEPTH) {
        struct order *next = STAILQ_FIRST(&end->waiting);
        STAILQ_REMOVE_HEAD(&end->waiting, link);
        write_order(team, next);
    }
    if (!end->load)
        loaded_teams &= ~(1u << team);
    order->unanswered = false;
    order->card_ns = head[2];
    if (order->answered)
        order->answered(order, head[0]);
    return true;
}

/* Every answer misses the cache, since the card wrote it. Asked for together, they miss together. */
static void warm_answers(uint32_t team)
{
    const struct ring_end *end = &ends[team];
    for (uint64_t next = end->answered; next < MIN(end->sent, end->answered + WARM_ANSWERS); next++) {
        __builtin_prefetch(card.mapped->rings[team].places[next % RING_DEPTH].answer);
        __builtin_prefetch(card.mapped->rings[team].places[next % RING_DEPTH].answer + 64);
    }
}

void ring_poll(void)
{
    for (uint32_t teams = loaded_teams & (loaded_teams - 1) ? loaded_teams : 0; teams; teams &= teams - 1)
        warm_answers((uint32_t)__builtin_ctz(teams));
    for (uint32_t teams = loaded_teams; teams; teams &= teams - 1) {
        uint32_t team = (uint32_t)__builtin_ctz(teams);
        for (uint32_t left = ends[team].load; left && collect(team);)
            left--;
    }
}

bool ring_any(void)
{
    return loaded_teams;
}
