/* Prints messages. Main thread. */
#include "client/cli/message.h"

#include <stdarg.h>
#include <stdlib.h>

#include "client/cli/meter.h"
#include "client/cli/terminal.h"
#include "client/cli/waiting.h"

__attribute__((format(printf, 2, 0))) static void say(bool silent, const char *format, va_list arguments)
{
    char *text;
    meter_stop();
    if (silent || vasprintf(&text, format, arguments) < 0)
        return;
    fflush(stdout);
    fputs("gpucomm: ", stderr);
    terminal_put(stderr, text);
    fputc('\n', stderr);
    free(text);
}

void cli_note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(cli_signal, format, arguments);
    va_end(arguments);
}

void cli_account(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(false, format, arguments);
    va_end(arguments);
}

enum cli_status cli_fail(enum cli_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(cli_signal, format, arguments);
    va_end(arguments);
    return status;
}
