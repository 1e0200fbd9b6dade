/* Exit codes, and lines for the user. Main thread.
 * A function that returns a `enum cli_status` has already told the user why it failed. */
#ifndef CLIENT_CLI_MESSAGE_H
#define CLIENT_CLI_MESSAGE_H

enum cli_status { CLI_OK, CLI_REFUSED, CLI_USAGE, CLI_UNREACHABLE, CLI_TIMED_OUT };

/* Each prints a line on standard error, with any control characters made visible. */
void cli_note(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* This one does so even after a signal: it says what a command that ends early has changed. */
void cli_account(const char *format, ...) __attribute__((format(printf, 1, 2)));
enum cli_status cli_fail(enum cli_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
