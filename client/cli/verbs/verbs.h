/* The verbs. Each takes the words after its name, ending with NULL; main.c has checked their number.
 * Main thread. */
#ifndef CLIENT_CLI_VERBS_VERBS_H
#define CLIENT_CLI_VERBS_VERBS_H

#include "client/cli/cli.h"

typedef enum cli_status verb_function(char **words);

verb_function verb_put, verb_get;
verb_function verb_create, verb_save, verb_mv, verb_rm, verb_buffers;
verb_function verb_index_create, verb_index_add, verb_index_remove, verb_index_search;
verb_function verb_index_list, verb_index_mv, verb_index_rm;
verb_function verb_run, verb_submit;
verb_function verb_progress, verb_wait, verb_flag, verb_cancel, verb_jobs;
verb_function verb_ops, verb_load, verb_unload;
verb_function verb_status, verb_ping, verb_top, verb_metrics;

#endif
