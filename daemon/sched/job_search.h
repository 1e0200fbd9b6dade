/* A job or lane of index.search. It has no call on the card: its arrays stay on the host, and each round is a
 * search that shares its index's scans. Loop thread. */
#ifndef DAEMON_SCHED_JOB_SEARCH_H
#define DAEMON_SCHED_JOB_SEARCH_H

#include "daemon/index/search.h"
#include "daemon/sched/job.h"

struct job_search {
    struct index_search search;
    struct job *job;
    char *outputs, *constants; /* `outputs` is NULL if the job has them arrive in memory of their own */
    /* A lane's. */
    LIST_ENTRY(job_search) link; /* while it is on */
    struct order *turning_off;
    _Alignas(16) char inputs[];
};

/* job_search.c */
int job_search_make(struct job *job, struct error *error);
void job_search_start(struct job *job);
void job_search_release(struct job *job);

/* lane_search.c. The loop serves such a lane as an express team would, and takes the same two orders. */
void lane_search_order(struct lane *lane, struct order *order);
void lane_search_on_ended(struct lane *lane, bool is_answered);
void lane_search_poll(void);
/* Whether the loop must keep looking for calls. If not, their clients are told to wake it. */
bool lane_search_is_awake(void);

#endif
