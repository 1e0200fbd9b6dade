/* Starts the engine and proves it. Loop thread. */
#include "daemon/engine.h"

#include <malloc.h>
#include <string.h>
#include <unistd.h>

#include "daemon/card/backend.h"
#include "daemon/card/residence.h"
#include "daemon/work/lane.h"

static void (*on_fault)(const char *cause, int op);
static struct error *proof_error;

static enum loop_load pass(void)
{
    bool working = false;
    later_drain();
    turn_next();
    if (!residence_has_faulted()) {
        ring_poll();
        run_poll();
        lanes_poll();
        working = copy_poll();
        residence_poll();
        later_drain();
    }
    bool gathering = output_flush_all();
    job_table_trim();
    if (residence_has_faulted())
        return gathering ? LOOP_WORKING : LOOP_IDLE;
    if (working || gathering || turn_is_awaited() || (copy_any() && !backend->copies_run_apart))
        return LOOP_WORKING;
    return ring_any() || run_any() || lanes_are_watched() || copy_any() || residence_is_moving()
               ? LOOP_WAITING
               : LOOP_IDLE;
}

static void interlude(void)
{
    later_drain();
    if (!residence_has_faulted()) {
        ring_poll();
        run_poll();
    }
}

static bool is_active(void)
{
    return lanes_are_active() || run_any();
}

/* By itself malloc returns only the top of its heap, which one ended job's record is enough to hold up. */
static void rest(void)
{
    malloc_trim(0);
    heap_trim();
}

static void fault(const char *cause, int op)
{
    if (proof_error)
        error_set(proof_error, ERROR_DEVICE_FAULT, "%s cannot run the worker: %s", card.device, cause);
    else
        on_fault(cause, op);
}

static void on_proof_ended(struct run *run, enum outcome outcome, const char *message)
{
    (void)run, (void)outcome, (void)message;
    loop_interrupt();
}

/* Doubles three numbers, by way of a ring, a slot and a bulk team. */
static int prove(struct error *error)
{
#define TEXT(word)                                                                                           \
    {                                                                                                        \
        MSGPACK_OBJECT_STR,                                                                                  \
        {                                                                                                    \
            .str = { sizeof(word) - 1, word }                                                                \
        }                                                                                                    \
    }
#define NUMBER(value)                                                                                        \
    {                                                                                                        \
        MSGPACK_OBJECT_POSITIVE_INTEGER,                                                                     \
        {                                                                                                    \
            .u64 = (value)                                                                                   \
        }                                                                                                    \
    }
    msgpack_object numbers[] = {NUMBER(1), NUMBER(2), NUMBER(3)}, op = TEXT("scale");
    msgpack_object_kv pairs[] = {{TEXT("x"), {MSGPACK_OBJECT_ARRAY, {.array = {3, numbers}}}},
                                 {TEXT("a"), NUMBER(2)}};
    struct params params = {
        .values = {[KEY_OP] = &op, [KEY_ARGS] = &(msgpack_object){MSGPACK_OBJECT_MAP, {.map = {2, pairs}}}}};
    struct call call; /* a short one, so its inputs fit behind it */
    struct plan plan;
    struct block area = {0};
    float y[4];
    struct run run = {.user = user_get(geteuid()), .call = &call, .outputs = y, .ended = on_proof_ended};
    if (plan_make(&plan, NULL, &params, false, error))
        return -1;
    plan_write_call(&plan, &call);
    if (plan_write_arrays(&plan, plan.inputs, (char *)&call + call.size_bytes, error))
        return -1;
    if (!run.user || !heap_allocate(&area, plan.area_bytes, false, NULL))
        return error_set(error, ERROR_NO_MEMORY, "there is no memory for a first job");
    plan_place_call(&call, area.address);
    proof_error = error;
    run_set_limit(&run, 1);
    while (run.state != RUN_IDLE && !residence_has_faulted())
        uv_run(&loop, UV_RUN_ONCE);
    proof_error = NULL;
    heap_release(&area, NULL);
    if (residence_has_faulted())
        return -1;
    if (call.round != 1 || y[0] != 2 || y[1] != 4 || y[2] != 6)
        return error_set(error, ERROR_DEVICE_FAULT, "%s gave a wrong result for a first job", card.device);
    return 0;
}

int engine_start(void (*fault_hook)(const char *cause, int op), struct error *error)
{
    on_fault = fault_hook;
    if (loop_init(pass, input_attend, error) || backend_open(error) || heap_init(error) || copy_init(error))
        return -1;
    input_set_interlude(interlude);
    stats.started_ns = loop_now_ns;
    stats.gauges.device_total_bytes = card.total_bytes;
    if (backend->copies_run_apart)
        loop_allow_spinning();
    residence_init(&(struct residence_hooks){is_active, lanes_set_parked, lanes_were_called, rest, fault});
    return registry_init(error) || prove(error) ? -1 : 0;
}
