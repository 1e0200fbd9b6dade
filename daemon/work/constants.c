/* Keeps a lane's inline arrays on the card. Loop thread. */
#include "daemon/work/constants.h"

#include <stdlib.h>

#include "daemon/card/copy.h"

struct constants {
    struct block block;
    struct copy copy; /* its host side is freed once it is done */
    uint32_t fields;
    struct call *call;
    void (*done)(void *context, const struct error *error);
    void *context;
};

int constants_make(struct constants **made, const struct plan *plan, struct user *user, struct error *error)
{
    if (!plan->constants)
        return 0;
    struct constants *constants = malloc(sizeof *constants);
    char *bytes = malloc(MAX(plan->constant_bytes, 1));
    if (!constants || !bytes) {
        error_set(error, ERROR_NO_MEMORY, "the daemon has no memory for the lane's arrays");
    } else if (plan_write_arrays(plan, plan->constants, bytes, error) == 0 &&
               user_charge_device(user, plan->constant_bytes, error) == 0) {
        *constants = (struct constants){
            .copy = {.user = user, .host = bytes, .size_bytes = plan->constant_bytes, .up = true},
            .block.user = user,
            .fields = plan->constants,
        };
        *made = constants;
        return 0;
    }
    free(bytes);
    free(constants);
    return -1;
}

static void on_copied(struct copy *copy)
{
    struct constants *constants = CONTAINER(copy, struct constants, copy);
    free(copy->host);
    copy->host = NULL;
    constants->done(constants->context, NULL);
}

static void on_allocated(struct block *block)
{
    struct constants *constants = CONTAINER(block, struct constants, block);
    if (!block->address) {
        struct error error;
        heap_explain(block, "the lane's arrays", &error);
        constants->done(constants->context, &error);
        return;
    }
    for (uint32_t left = constants->fields; left; left &= left - 1)
        constants->call->words[__builtin_ctz(left)] += block->address;
    constants->copy.address = block->address;
    constants->copy.done = on_copied;
    copy_start(&constants->copy);
}

void constants_upload(struct constants *constants, struct call *call,
                      void (*done)(void *context, const struct error *error), void *context)
{
    constants->call = call;
    constants->done = done;
    constants->context = context;
    if (heap_allocate(&constants->block, constants->copy.size_bytes, true, on_allocated))
        on_allocated(&constants->block);
}

static void on_released(struct block *block)
{
    free(CONTAINER(block, struct constants, block));
}

void constants_release(struct constants *constants)
{
    if (!constants)
        return;
    user_refund_device(constants->block.user, constants->copy.size_bytes);
    free(constants->copy.host);
    if (heap_release(&constants->block, on_released))
        free(constants);
}
