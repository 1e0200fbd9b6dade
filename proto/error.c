/* Names and formats errors. Any thread. */
#include "proto/error.h"

#include <stdarg.h>
#include <stdio.h>

const char *error_name(enum error_code code)
{
    static const char *const names[ERROR_CODES] = {
        "OK",        "BAD_REQUEST", "UNKNOWN_METHOD", "BAD_ARGUMENT", "NOT_FOUND", "EXISTS",
        "DENIED",    "BUSY",        "LIMIT",          "NO_MEMORY",    "COMPILE",   "IO",
        "CANCELLED", "TIMEOUT",     "DEVICE_FAULT",   "STALE",        "STOPPING",
    };
    return names[code];
}

int error_set(struct error *error, enum error_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error->code = code;
    vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    return -1;
}

int error_prefix(struct error *error, const char *context)
{
    struct error inner = *error;
    return error_set(error, inner.code, "%s: %s", context, inner.text);
}
