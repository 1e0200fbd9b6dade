/* All that differs between a card and a CPU, as the daemon sees it. Loop thread, unless a member says that it
 * blocks: those run on other threads. */
#ifndef DAEMON_DEVICE_BACKEND_H
#define DAEMON_DEVICE_BACKEND_H

#include <stdbool.h>
#include <stddef.h>

#include "daemon/device/builtin.h"
#include "kernels/layout.h"
#include "proto/error.h"

/* Copies on one channel finish in order. Small ones have their own, so as never to queue behind large ones.
 */
enum channel { CHANNEL_SMALL, CHANNEL_UP, CHANNEL_DOWN, CHANNELS };
#define CHANNEL_DEPTH 16

/* Filled in by `open`. */
struct card {
    char device[256];
    int sm;                   /* 90 for sm_90; 0 on a CPU */
    uint32_t sms, worker_sms; /* that the process may use, and that the worker does; 0 on a CPU */
    uint32_t express_teams, teams;
    uint32_t crew_teams; /* the most that are worth putting in one crew */
    uint32_t crew_bytes; /* a member's fast memory */
    bool tagged;
    bool has_watchdog; /* a kernel that stays too long is killed */
    bool is_under_mps; /* other programs' kernels run beside the worker, not in turn with it */
    bool is_shared;    /* so other programs may empty its caches between two calls */
    uint64_t total_bytes;
    struct worker_mapped *mapped;
};

/* One op's code: the relocatable image or shared object that defines `symbol`, or on a CPU its entry. */
struct code_unit {
    uint8_t id;
    const char *symbol;
    struct embedded image;
    op_entry host_entry;
};

struct backend {
    const char *name;
    /* Whether copies need pinned host memory and finish by themselves. If not, each is done when it starts.
     */
    bool copies_run_apart;
    uint64_t page_bytes; /* the least that `allocate` takes */
    int (*open)(struct card *card, struct error *error);

    /* `link` blocks, beside a resident worker. `install` blocks, needs the worker off the card, and takes the
     * program; if it fails, the one before stays. Units may share a symbol. */
    void *(*link)(const struct code_unit *units, size_t count, struct error *error);
    int (*install)(void *program, struct error *error);

    int (*launch)(uint32_t serial, struct error *error);
    /* 1 once the worker has returned, 0 until then, and -1 after a fault. `team` is the one at fault, or -1.
     */
    int (*has_left)(int *team, struct error *error);
    /* After an order has been written. */
    void (*ordered)(void);

    /* All four block. `allocate` gives 0 on failure. `unpin` needs the worker off the card. */
    uint64_t (*allocate)(uint64_t size_bytes, bool *zeroed);
    void (*release)(uint64_t address, uint64_t size_bytes);
    int (*pin)(void *host, uint64_t size_bytes, uint64_t *address, struct error *error);
    void (*unpin)(void *host); /* NULL if there is nothing to undo */
    /* Gives up whole host pages of an allocation until they are next used. NULL if that frees nothing. */
    void (*discard)(uint64_t address, uint64_t size_bytes);

    /* `ticket`, below CHANNEL_DEPTH, names the copy until it is done: 1, as opposed to 0, or -1 after a
     * fault. */
    int (*copy_start)(enum channel channel, int ticket, uint64_t address, void *host, size_t size_bytes,
                      bool up, struct error *error);
    int (*copy_is_done)(enum channel channel, int ticket, struct error *error);
};

extern const struct backend backend_cpu, backend_cuda;
extern const struct backend *backend;
extern struct card card;

/* Chooses as the configuration says, and opens. */
int backend_open(struct error *error);

#endif
