/* The daemon's settings, from defaults, the configuration file and flags. Loop thread. */
#ifndef DAEMON_BASE_CONFIG_H
#define DAEMON_BASE_CONFIG_H

#include <limits.h>
#include <stdint.h>

#include "proto/error.h"

enum config_backend { CONFIG_BACKEND_AUTO, CONFIG_BACKEND_CUDA, CONFIG_BACKEND_CPU };
enum config_handoff { CONFIG_HANDOFF_AUTO, CONFIG_HANDOFF_TAGGED, CONFIG_HANDOFF_FENCED };
enum config_relaunch { CONFIG_RELAUNCH_AS_NEEDED, CONFIG_RELAUNCH_ON_MAPPING };

#define CONFIG_NEVER (-1)
/* The smallest worker that has room for small calls, lanes, jobs and a crew at once. */
#define CONFIG_LEAST_SMS 4

struct config {
    /* Fixed until the next start. */
    char socket[PATH_MAX];
    char state_dir[PATH_MAX];
    char cache_dir[PATH_MAX];
    int64_t socket_mode;
    int64_t backend; /* enum config_backend */
    int64_t device;
    int64_t handoff;     /* enum config_handoff */
    int64_t worker_sms;  /* a count; below 0, a percentage; 0: as the back end chooses */
    int64_t cpu_threads; /* 0: one for each core */

    /* Changed by a reload. */
    char admin_group[64]; /* empty: none */
    int64_t log_level;    /* a syslog priority */
    int64_t crew_teams;   /* 0: as the back end chooses */
    int64_t idle_park_ms; /* or CONFIG_NEVER */
    int64_t spin_us;
    int64_t relaunch;        /* enum config_relaunch */
    int64_t tile_timeout_ms; /* or CONFIG_NEVER */
    int64_t stop_grace_ms;
    int64_t op_fault_limit;
    int64_t compile_timeout_ms;
    int64_t compile_memory_mib;
    int64_t lane_payload_mib;
    int64_t user_device_mib; /* 0: the whole card */
    int64_t user_pinned_mib;
    int64_t user_jobs;
    int64_t user_lanes;
    int64_t user_connections;
    int64_t user_unread_mib;
    int64_t ended_jobs;
    int64_t ended_mib;
};

extern struct config config;

/* Fills `config`. Returns -1 to go on, or an exit status after printing help, the version or what is wrong.
 */
int config_init(int argc, char **argv);

/* Reads the file again under the same flags. On failure `config` is unchanged. */
int config_reload(struct error *error);

/* Makes config_init after an exec take these settings, whatever has become of the file meanwhile. */
void config_keep_for_exec(void);

#endif
