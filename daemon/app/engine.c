/* Starts the engine and proves it. Loop thread. */
#include "daemon/app/engine.h"

#include <malloc.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/spares.h"
#include "daemon/device/backend.h"
#include "daemon/device/residence.h"
#include "daemon/rpc/method.h"
#include "daemon/sched/job_search.h"
#include "daemon/sched/lane.h"
#include "daemon/store/index_file.h"
#include "daemon/store/kept.h"
#include "daemon/store/op_load.h"

static void (*on_fault)(const char *cause, const struct blame *blame);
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
    if (working || lane_search_is_awake() || gathering || turn_is_awaited() ||
        (copy_any() && !backend->copies_run_apart))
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
    spares_free_all();
    malloc_trim(0);
    heap_trim();
}

static void fault(const char *cause, const struct blame *blame)
{
    if (proof_error)
        error_set(proof_error, ERROR_DEVICE_FAULT, "%s cannot run the worker: %s", card.device, cause);
    else
        on_fault(cause, blame);
}

static void on_proof_ended(struct run *run, enum outcome outcome, const char *message)
{
    (void)run, (void)outcome, (void)message;
    loop_interrupt();
}

/* Doubles three numbers, by way of a ring, a slot and a bulk team. */
static int prove(struct error *error)
{
    struct call call; /* a short one, so its inputs fit behind it */
    struct block area = {0};
    float y[4] = {1, 2, 3};
    struct run run = {.user = user_get(geteuid()), .call = &call, .outputs = y, .ended = on_proof_ended};
    struct prepared *prepared = prepared_make(registry_by_name("scale"), &(struct peer){0}, false, error);
    if (!prepared)
        return -1;
    int x = signature_find(&prepared->op->signature, "x", 1),
        a = signature_find(&prepared->op->signature, "a", 1);
    prepared->inputs = 1u << x;
    prepared->binding.fields[x] = (struct bound_field){.given = true, .dtype = DTYPE_F32, .shape = {1, {3}}};
    prepared->binding.fields[a] = (struct bound_field){.given = true, .scalar.number.u = 2};
    bool ready = !prepared_bind(prepared, error) && run.user &&
                 heap_allocate(&area, prepared->area_bytes, false, NULL);
    if (ready) {
        prepared_write_call(prepared, &call);
        uint64_t scalars[SIGNATURE_MAX_FIELDS];
        for (int i = 0; i < call.value_count; i++)
            scalars[i] = prepared->binding.fields[i].value;
        prepared_link(prepared, &call, scalars, area.address, 0, 0);
        memcpy((char *)&call + call.size_bytes, y, sizeof y);
    }
    prepared_release(prepared);
    if (!ready)
        return text_no_memory(error, "a first job");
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

int engine_start(void (*fault_hook)(const char *cause, const struct blame *blame), struct error *error)
{
    on_fault = fault_hook;
    if (loop_init(pass, input_attend, error) || backend_open(error) || heap_init(error) || copy_init(error) ||
        index_init(&index_file_functions, error))
        return -1;
    input_hooks =
        (struct input_hooks){dispatch_message, dispatch_again, dispatch_refusal, interlude, run_cache_drop};
    buffer_hooks = &kept_hooks;
    stats.started_ns = loop_now_ns;
    stats.gauges.device_total_bytes = card.total_bytes;
    stats.gauges.device_sms = card.sms;
    stats.gauges.worker_sms = card.worker_sms;
    if (backend->copies_run_apart)
        loop_allow_spinning();
    residence_init(&(struct residence_hooks){is_active, lanes_set_parked, lanes_were_called, rest, fault});
    return op_restore_all(error) || prove(error) ? -1 : 0;
}
