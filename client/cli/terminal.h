/* Text for people: escaping, units, bars and aligned columns. Any thread. */
#ifndef CLIENT_CLI_TERMINAL_H
#define CLIENT_CLI_TERMINAL_H

#include <stdio.h>

#include "client/lib/gpucomm.h"

/* Prints text that others wrote, with \xNN for each byte that a terminal might act on. */
void terminal_put(FILE *stream, const char *text);
/* The same, but line ends and tabs stand. */
void terminal_put_lines(FILE *stream, const char *text);

struct terminal_size {
    int columns, rows;
};
struct terminal_size terminal_size(FILE *stream);
/* Whether it is a terminal that can move its cursor. */
bool terminal_is_live(FILE *stream);
/* Replaces the cursor's line with as much of `text` as fits. */
void terminal_redraw(FILE *stream, const char *text);

/* Returned by value, so that several can stand in one call to printf. */
struct phrase {
    char text[256];
};
struct phrase phrase_format(const char *format, ...) __attribute__((format(printf, 1, 2)));
void phrase_append(struct phrase *phrase, const char *format, ...) __attribute__((format(printf, 2, 3)));
struct phrase phrase_bytes(double bytes);
struct phrase phrase_duration(double seconds);
struct phrase phrase_count(double count);  /* 12.3k */
struct phrase phrase_rows(uint64_t count); /* 1 row, 12345 rows */
struct phrase phrase_bar(double fraction);
/* A number or text; "key=value key=value" for a map; "-" for NULL and nil. */
struct phrase phrase_value(const gpucomm_value *value);
/* Those of `keys`, which ends with NULL, that are true in the map. */
struct phrase phrase_flags(const gpucomm_value *map, const char *const *keys);

/* Prints a heading and a row for each item of a list, in aligned columns. `fill` returns false to leave an
 * item out. `headings` ends with NULL. */
#define TERMINAL_MAX_COLUMNS 10
typedef bool terminal_row_function(const gpucomm_value *item, struct phrase cells[TERMINAL_MAX_COLUMNS]);
void terminal_columns(FILE *stream, const char *const *headings, const gpucomm_value *list,
                      terminal_row_function *fill);

#endif
