/* A search: the queries of one job or lane, which wait for an index's scans. Loop thread. */
#ifndef DAEMON_INDEX_SEARCH_H
#define DAEMON_INDEX_SEARCH_H

#include "daemon/index/index.h"

#define SEARCH_MAX_AMONG (UINT64_C(1) << 23)

/* The arguments of index.search, as its signature numbers them among its fields. */
enum search_field {
    SEARCH_QUERY,
    SEARCH_LOW,
    SEARCH_HIGH,
    SEARCH_IDS,
    SEARCH_SCORES,
    SEARCH_AMONG,
    SEARCH_ARRAYS
};

struct search_signature {
    int arrays[SEARCH_ARRAYS], k;
};

extern struct search_signature search_signature;

/* On the host or on the card; or neither, if it was left out. */
struct search_array {
    char *host;
    uint64_t address;
    uint32_t size_bytes; /* for one query */
    uint32_t stride_bytes;
};

/* The owner fills in the first members, and keeps the search and its arrays until it is idle again. */
struct index_search {
    struct user *user;
    int priority;
    /* It is idle. `error` is NULL if every query was answered; its code is ERROR_NONE after a cancel. */
    void (*ended)(struct index_search *search, const struct error *error);
    /* Its index is gone, and the search is closed. If it was not idle, it has ended first. */
    void (*lost)(struct index_search *search, const struct error *error);
    struct search_array arrays[SEARCH_ARRAYS];
    uint64_t count;
    uint32_t k;
    bool is_among;

    struct index *index; /* NULL while it is closed */
    LIST_ENTRY(index_search) link;
    enum { SEARCH_IDLE, SEARCH_ACTIVE, SEARCH_CANCELLED } state;
    TAILQ_ENTRY(index_search) waiting_link; /* while `taken` is below `count` */
    uint64_t taken;
    bool is_on_desk;
};

/* Makes the built-in ops of that folder what they are: one for clients to search with, and one hidden. */
void search_adopt_op(struct op *op);
/* Checks a binding against the index, and fills in all of the search's arguments but where its arrays lie. */
int search_bind(struct index_search *search, const struct index *index, const struct binding *binding,
                struct error *error);

void search_open(struct index_search *search, struct index *index);
void search_start(struct index_search *search);
/* It ends at once, unless the card is using its memory. */
void search_cancel(struct index_search *search);
/* For one that is idle. */
void search_close(struct index_search *search);

#endif
