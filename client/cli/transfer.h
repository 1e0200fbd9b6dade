/* Moves a user's file into a buffer, with messages and a progress bar. Main thread. */
#ifndef CLIENT_CLI_TRANSFER_H
#define CLIENT_CLI_TRANSFER_H

#include "client/cli/cli.h"
#include "client/cli/file/input.h"

/* Reads and checks the file as the options say. After success, end with input_close. */
enum cli_status transfer_open(struct input *input, const char *path, unsigned dtypes);
/* The same in its three steps. The second takes over `file`, and leaves in `error` what it has reported. */
enum cli_status transfer_open_file(struct spool *file, const char *path);
enum cli_status transfer_read(struct input *input, struct spool file, const struct input_options *options,
                              struct error *error);
void transfer_show_notes(const struct input *input, const char *path);

/* Writes all of it to an existing buffer, from element `offset`. `flags` is GPUCOMM_LIVE or 0. */
enum cli_status transfer_send(struct input *input, const char *path, const char *buffer, uint64_t offset,
                              unsigned flags);
/* Makes a draft of it, with the `flags` of gpucomm_create. The progress bar shows `label`. */
enum cli_status transfer_send_draft(struct input *input, const char *path, const char *draft,
                                    const char *label, unsigned flags);

/* What messages call a path. */
const char *transfer_name(const char *path);
/* Reports an error of file/ about this path, which may be "-" or NULL. */
enum cli_status transfer_fail_reading(const char *path, const struct error *error);
enum cli_status transfer_fail_writing(const char *path, const struct error *error);

#endif
