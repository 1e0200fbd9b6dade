/* An op's entry in op.list, and the arguments that it declares. Main thread. */
#ifndef CLIENT_CLI_SIGNATURE_H
#define CLIENT_CLI_SIGNATURE_H

#include "client/cli/cli.h"

/* Gives a copy for the caller to free, or NULL if there is no such op. */
enum cli_status signature_fetch(const char *op, gpucomm_value **signature);

/* These take NULL for a signature or an argument that is unknown. */
const gpucomm_value *signature_argument(const gpucomm_value *signature, const char *name);
bool signature_is_array(const gpucomm_value *argument);
/* A scalar that is a name, even if it reads like a number, as inf and true do. */
bool signature_is_text(const gpucomm_value *argument);
/* The length of the declared NAME if the word is NAME=VALUE, or else 0. A program's names may hold any mark.
 */
size_t signature_name_length(const gpucomm_value *signature, const char *word);

#endif
