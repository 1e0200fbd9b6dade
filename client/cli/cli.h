/* The connection, and with it all that every verb uses. Main thread. */
#ifndef CLIENT_CLI_CLI_H
#define CLIENT_CLI_CLI_H

#include "client/cli/message.h"
#include "client/cli/values.h"
#include "client/cli/waiting.h"

/* Reports what a function of the library returned, unless that is GPUCOMM_OK. */
enum cli_status cli_check(int code);
/* Whether a request that ended with this code may have been carried out all the same. */
bool cli_is_in_doubt(int code);
/* For a new buffer. The daemon would take "#1" for a draft, which ends with the command. */
enum cli_status cli_check_name(const char *name);
/* Whether an entry of a list has this name, which may be OWNER/NAME with a login name or a uid. */
bool cli_is_named(const gpucomm_value *entry, const char *name);

/* `socket` may be NULL, and a `timeout_ms` of 0 is none. */
void cli_init(const char *socket, int timeout_ms);
void cli_fini(void);

/* Connects when first called. */
enum cli_status cli_connect(gpucomm **client);

/* Calls a method, and says what it waits for if that takes long. The result lasts until the next call.
 * cli_try returns the library's code and reports nothing. */
int cli_try(const char *method, const gpucomm_value *params, size_t count, const gpucomm_value **result);
enum cli_status cli_call(const char *method, const gpucomm_value *params, size_t count,
                         const gpucomm_value **result);
/* The same, printing the result if --json was given. `result` is then NULL: nothing is left to show. */
enum cli_status cli_show(const char *method, const gpucomm_value *params, size_t count,
                         const gpucomm_value **result);
/* Acts on each word in turn. It goes on after a refusal, and returns the last failure. */
enum cli_status cli_for_each(char **words, enum cli_status (*act)(const char *word));
/* As gpucomm_buffers and gpucomm_jobs. They report nothing. */
int cli_buffers(gpucomm_value **list);
int cli_jobs(bool unfinished, gpucomm_value **list);

#endif
