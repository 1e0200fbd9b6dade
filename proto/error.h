/* The protocol's error codes, and an error on its way to a reply. Any thread. */
#ifndef PROTO_ERROR_H
#define PROTO_ERROR_H

enum error_code {
    ERROR_NONE,
    ERROR_BAD_REQUEST,
    ERROR_UNKNOWN_METHOD,
    ERROR_BAD_ARGUMENT,
    ERROR_NOT_FOUND,
    ERROR_EXISTS,
    ERROR_DENIED,
    ERROR_BUSY,
    ERROR_LIMIT,
    ERROR_NO_MEMORY,
    ERROR_COMPILE,
    ERROR_IO,
    ERROR_CANCELLED,
    ERROR_TIMEOUT,
    ERROR_DEVICE_FAULT,
    ERROR_STALE,
    ERROR_STOPPING,
    ERROR_CODES
};

#define ERROR_TEXT_BYTES 2048

struct error {
    enum error_code code;
    char text[ERROR_TEXT_BYTES]; /* without the code; valid UTF-8 only if the arguments were */
};

/* "BAD_ARGUMENT" for ERROR_BAD_ARGUMENT. */
const char *error_name(enum error_code code);

/* Fills `error` and returns -1, so that a failing function can end with `return error_set(...)`. */
int error_set(struct error *error, enum error_code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Puts "context: " before the text and returns -1. */
int error_prefix(struct error *error, const char *context);

#endif
