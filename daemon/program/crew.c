/* Plans a crew. Loop thread. */
#include "daemon/program/crew.h"

#include <stdlib.h>

#include "daemon/base/config.h"
#include "daemon/device/backend.h"

/* One member that holds all the weights in its SM's cache needs no trades. */
#define CACHE_BYTES (96u << 10)
/* A member's share of the largest step. On an H100 a smaller one gains less than the wider trades cost. */
#define SHARE_BYTES (12u << 10)
/* A share of the reply may grow to this, so that it is whole pieces and needs no trade. */
#define REPLY_SHARE_BYTES (48u << 10)
/* With more for each member, the steps are long enough to be scheduled like any others. */
#define MEMBER_BYTES MIB(4)
/* A run pays for forming its crew, which fewer steps do not make up for. */
#define RUN_STEPS 4

/* Shares are whole quads of rows, and those of a reply are whole pieces too. */
#define QUAD_ITEMS 4
#define REPLY_ITEMS 12

struct step_facts {
    const struct graph_array *arrays, *arrays_end; /* of its node */
    const struct graph_array *out;                 /* the first that it writes, if it may be shared */
    uint64_t items, read_bytes;                    /* the second is 0 unless it may be shared */
    bool is_shared;
    int op;
};

struct planner {
    const struct prepared *prepared;
    struct crew *crew;
    struct step_facts facts[CREW_MAX_STEPS];
    uint64_t read_bytes;
    bool has_loaded_op;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares a name */
#define EACH_ARRAY(array, facts)                                                                             \
    for (const struct graph_array *array = (facts)->arrays; array < (facts)->arrays_end; array++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* False unless the step has one or two outputs, with a 32-bit value for each item. */
static bool find_outs(struct crew_step *step, struct step_facts *facts)
{
    int count = 0;
    EACH_ARRAY (array, facts) {
        if (!array->writes)
            continue;
        if (count == 2 || array->size_bytes != 4 * facts->items)
            return false;
        facts->out = count ? facts->out : array;
        step->outs[1] = array->value;
        step->outs[count++] = array->value;
    }
    return count;
}

static bool list_node(struct planner *planner, uint32_t offset, struct step_facts of_node)
{
    const struct graph *graph = planner->prepared->graph;
    const struct call_node *node = (const struct call_node *)(const void *)(graph->nodes + offset);
    const struct call_step *shapes = (const struct call_step *)(node->words + node->value_count);
    bool loaded = node->op >= builtin_count();
    planner->has_loaded_op |= loaded;
    for (uint8_t i = 0; i < node->step_count; i++) {
        for (uint32_t repeat = 0; repeat < shapes[i].repeats; repeat++) {
            uint32_t number = planner->crew->plan.step_count++;
            struct crew_step *step = &planner->crew->steps[number];
            struct step_facts *facts = &planner->facts[number];
            *step = (struct crew_step){.node = offset, .repeat = repeat, .step = i, .loaded = loaded};
            *facts = of_node;
            facts->items = shapes[i].items;
            facts->op = (int)node->op;
            bool divides = !loaded && graph->item_bytes[number] && find_outs(step, facts);
            if (divides
                    ? __builtin_mul_overflow(facts->items, graph->item_bytes[number], &facts->read_bytes) ||
                          facts->read_bytes > MEMBER_BYTES * CREW_MAX_MEMBERS
                    : shapes[i].tiles > 1)
                return false;
            planner->read_bytes += facts->read_bytes;
        }
    }
    return true;
}

static bool list_steps(struct planner *planner)
{
    const struct graph *graph = planner->prepared->graph;
    struct step_facts of_node = {.arrays_end = graph->arrays};
    for (uint32_t offset = 0; offset < graph->node_bytes;
         offset += ((const struct call_node *)(const void *)(graph->nodes + offset))->size_bytes) {
        of_node.arrays = of_node.arrays_end;
        while (of_node.arrays_end < graph->arrays + graph->array_count &&
               of_node.arrays_end->node_offset == offset)
            of_node.arrays_end++;
        if (!list_node(planner, offset, of_node))
            return false;
    }
    return true;
}

/* The number of the span that holds an array, or the count of spans if none does. */
static uint32_t find_span(const struct planner *planner, struct location location)
{
    const struct crew *crew = planner->crew;
    uint32_t i = 1;
    if (graph_area_offset(planner->prepared, location) >= 0)
        return 0;
    while (i < crew->plan.span_count &&
           (crew->starts[i].base != location.base || crew->starts[i].index != location.index))
        i++;
    return i;
}

/* Each buffer or state that the program writes gets a span, up to the end of what it uses there. */
static bool list_spans(struct planner *planner)
{
    const struct graph *graph = planner->prepared->graph;
    struct crew *crew = planner->crew;
    for (const struct graph_array *array = graph->arrays; array < graph->arrays + graph->array_count;
         array++) {
        if (!array->writes || find_span(planner, array->location) < crew->plan.span_count)
            continue;
        if (crew->plan.span_count == CREW_MAX_SPANS)
            return false;
        crew->starts[crew->plan.span_count++] =
            (struct location){array->location.base, array->location.index, 0};
    }
    for (const struct graph_array *array = graph->arrays; array < graph->arrays + graph->array_count;
         array++) {
        uint32_t i = find_span(planner, array->location);
        uint64_t end = ROUND_UP(array->location.offset + array->size_bytes, 16);
        if (!i || i == crew->plan.span_count)
            continue;
        if (end > card.crew_bytes)
            return false;
        crew->spans[i].bytes = MAX(crew->spans[i].bytes, (uint32_t)end);
    }
    return true;
}

/* False if a member has too little memory. */
static bool place_arrays(struct planner *planner)
{
    struct crew *crew = planner->crew;
    crew->plan.memory_bytes = (uint32_t)CREW_TASKS_BYTES(crew->plan.step_count);
    for (uint32_t i = 0; i < crew->plan.span_count; i++) {
        crew->spans[i].offset = crew->plan.memory_bytes;
        crew->plan.memory_bytes += crew->spans[i].bytes;
    }
    for (uint32_t i = 0; i < crew->plan.step_count; i++) {
        EACH_ARRAY (array, &planner->facts[i]) {
            uint32_t span = find_span(planner, array->location);
            uint64_t offset = span ? array->location.offset
                                   : (uint64_t)graph_area_offset(planner->prepared, array->location);
            if (span < crew->plan.span_count)
                crew->steps[i].places[array->value] = (uint16_t)((crew->spans[span].offset + offset) / 16);
        }
    }
    return crew->plan.memory_bytes <= card.crew_bytes;
}

/* Shares every step that can be, since even a light one is quicker so than repeated by each member. Returns
 * how many members they are worth. */
static uint64_t choose_shared(struct planner *planner)
{
    uint64_t most_bytes = 0;
    for (uint32_t i = 0; i < planner->crew->plan.step_count; i++) {
        planner->facts[i].is_shared = planner->facts[i].read_bytes;
        most_bytes = MAX(most_bytes, planner->facts[i].read_bytes);
    }
    return MAX(howmany(most_bytes, SHARE_BYTES), howmany(planner->read_bytes, CACHE_BYTES));
}

/* Of a layer's arrays, as a bit for each value: those that its items divide. See kernels/ops/nn/trade.h. */
static uint32_t find_divided(const struct step_facts *facts)
{
    const struct signature *signature = &registry_by_id(facts->op)->signature;
    int w = signature_find(signature, "w", 1), u = signature_find(signature, "u", 1),
        bias = signature_find(signature, "bias", 4);
    uint64_t weight_bytes = 0;
    uint32_t values = 0;
    EACH_ARRAY (array, facts) {
        bool is_weight = array->value == w || array->value == u;
        weight_bytes += is_weight ? array->size_bytes : 0;
        values |= is_weight || array->value == bias ? 1u << array->value : 0;
    }
    return weight_bytes == facts->read_bytes ? values : 0;
}

/* Lists what a member may hold for a step: its part of a layer's weights, and any small array whole. A loaded
 * op may count on a buffer's being in device memory. */
static void list_held(struct crew_step *step, const struct step_facts *facts)
{
    struct crew_held *held = step->held;
    uint32_t divided = facts->read_bytes ? find_divided(facts) : 0;
    EACH_ARRAY (array, facts) {
        bool by_item = divided >> array->value & 1;
        uint64_t bytes = by_item ? array->size_bytes / facts->items : array->size_bytes;
        if (held < step->held + CREW_MAX_HELD && !step->places[array->value] && bytes &&
            bytes <= (by_item ? card.crew_bytes : SHARE_BYTES))
            *held++ = (struct crew_held){(uint32_t)bytes, array->value, by_item};
    }
}

/* Whether the reply depends on a step: it writes an output, or may fail one call after it has passed another.
 * A built-in op fails only over its scalars and its integer arrays. */
static bool bears_on_reply(const struct planner *planner, uint32_t number)
{
    const struct prepared *prepared = planner->prepared;
    const struct crew_step *step = &planner->crew->steps[number];
    EACH_ARRAY (array, &planner->facts[number]) {
        bool is_output = array->location.base == AT_PORT && prepared->outputs >> array->location.index & 1;
        if ((array->writes && is_output) || (array->reads && array->is_integer && step->places[array->value]))
            return true;
    }
    return step->loaded;
}

/* The steps behind the answer only move the state on, which then overlaps the client's turn. */
static void choose_answer(struct planner *planner, uint64_t members)
{
    const struct prepared *prepared = planner->prepared;
    uint32_t number = planner->crew->plan.step_count - 1;
    while (number && !bears_on_reply(planner, number))
        number--;
    const struct step_facts *facts = &planner->facts[number];
    bool is_reply = facts->is_shared &&
                    facts->read_bytes / facts->items * REPLY_ITEMS <=
                        MAX(REPLY_SHARE_BYTES, 3 * facts->read_bytes / members / 2) &&
                    graph_area_offset(prepared, facts->out->location) == (int64_t)prepared->output_offset &&
                    ROUND_UP(facts->out->size_bytes, 16) == prepared->output_bytes;
    if (prepared->is_lane)
        planner->crew->steps[number].answer = is_reply ? CREW_ANSWER_IN_SHARES : CREW_ANSWER_WHOLE;
}

/* Gives each shared step its words of the exchange. Returns the most members of which each gets some share.
 */
static uint64_t lay_out_trades(struct planner *planner)
{
    struct crew_plan *plan = &planner->crew->plan;
    uint64_t most_units = 1;
    plan->exchange_words = (uint32_t)MAX(planner->prepared->input_bytes / 8, 1);
    for (uint32_t i = 0; i < plan->step_count; i++) {
        struct crew_step *step = &planner->crew->steps[i];
        uint64_t items = planner->facts[i].items;
        bool single = step->outs[0] == step->outs[1];
        if (!planner->facts[i].is_shared)
            continue;
        step->unit = step->answer == CREW_ANSWER_IN_SHARES ? REPLY_ITEMS : single ? QUAD_ITEMS : 1;
        step->trade = ROUND_UP(plan->exchange_words, 8);
        plan->exchange_words = step->trade + (uint32_t)(single ? howmany(items, 2) : items);
        most_units = MAX(most_units, howmany(items, step->unit));
    }
    plan->exchange_words = ROUND_UP(plan->exchange_words, 8);
    return most_units;
}

/* Returns how many members the crew should have, or 0 if there should be none. */
static uint64_t plan_crew(struct planner *planner, uint64_t most_members)
{
    struct crew *crew = planner->crew;
    crew->plan.span_count = 1;
    crew->spans[0].bytes = crew->plan.exchange_offset = (uint32_t)MAX(planner->prepared->area_bytes, 16);
    if (!list_steps(planner) || !list_spans(planner) || !place_arrays(planner))
        return 0;
    /* Nothing vouches that a loaded op gives every member the same bits. */
    bool trades = planner->read_bytes > CACHE_BYTES && most_members > 1 && !planner->has_loaded_op;
    uint64_t members = trades ? choose_shared(planner) : 1;
    choose_answer(planner, MIN(members, most_members));
    if (trades)
        most_members = MIN(most_members, lay_out_trades(planner));
    members = MIN(members, most_members);
    /* A run reads its weights only once. */
    if (card.is_shared && planner->prepared->is_lane)
        crew->plan.room_bytes = card.crew_bytes - crew->plan.memory_bytes;
    for (uint32_t i = 0; crew->plan.room_bytes && i < crew->plan.step_count; i++)
        if (!crew->steps[i].loaded)
            list_held(&crew->steps[i], &planner->facts[i]);
    return planner->read_bytes <= members * MEMBER_BYTES ? members : 0;
}

int crew_make(struct prepared *prepared, struct error *error)
{
    struct graph *graph = prepared->graph;
    uint64_t most_members = config.crew_teams ? (uint64_t)config.crew_teams : card.crew_teams;
    most_members = MIN(MIN(most_members, WORKER_SEATS(card.teams, card.express_teams)), CREW_MAX_MEMBERS);
    if (prepared->is_small || !most_members || prepared->area_bytes > card.crew_bytes ||
        graph->steps < (prepared->is_lane ? 1 : RUN_STEPS) || graph->steps > CREW_MAX_STEPS)
        return 0;
    struct planner planner = {.prepared = prepared, .crew = calloc(1, sizeof *planner.crew)};
    if (!planner.crew)
        return text_no_memory(error, "a program's plan");
    planner.crew->members = (uint8_t)plan_crew(&planner, most_members);
    if (!planner.crew->members) {
        free(planner.crew);
        return 0;
    }
    graph->crew = planner.crew;
    prepared->area_bytes = graph->crew->plan.exchange_offset + CREW_EXCHANGE_BYTES(&graph->crew->plan);
    return 0;
}

size_t crew_plan_bytes(const struct crew *crew)
{
    return !crew ? 0
                 : sizeof crew->plan + crew->plan.span_count * sizeof crew->spans[0] +
                       crew->plan.step_count * sizeof crew->steps[0];
}

void crew_write_plan(const struct prepared *prepared, char *to, uint64_t own)
{
    const struct crew *crew = prepared->graph->crew;
    to = mempcpy(to, &crew->plan, sizeof crew->plan);
    for (uint32_t i = 0; i < crew->plan.span_count; i++) {
        struct crew_span span = crew->spans[i];
        span.address = i ? graph_address(prepared, crew->starts[i], own, 0) : 0;
        to = mempcpy(to, &span, sizeof span);
    }
    memcpy(to, crew->steps, crew->plan.step_count * sizeof crew->steps[0]);
}
