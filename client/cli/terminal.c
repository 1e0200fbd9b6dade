/* Text for people. Any thread. */
#include "client/cli/terminal.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "client/cli/file/numeral.h"
#include "client/cli/values.h"
#include "proto/escape.h"

#define BAR_COLUMNS 20

static void put(FILE *stream, const char *text, const char *kept, size_t columns)
{
    for (const char *end = text + strlen(text); text < end;) {
        size_t used = strchr(kept, *text) ? 1 : escape_printable(text, (size_t)(end - text));
        size_t width = used ? 1 : strlen("\\xNN");
        if (width > columns)
            return;
        columns -= width;
        if (used)
            fwrite(text, used, 1, stream);
        else
            fprintf(stream, "\\x%02x", (unsigned char)*text);
        text += used ? used : 1;
    }
}

void terminal_put(FILE *stream, const char *text)
{
    put(stream, text, "", SIZE_MAX);
}

void terminal_put_lines(FILE *stream, const char *text)
{
    put(stream, text, "\n\t", SIZE_MAX);
}

struct terminal_size terminal_size(FILE *stream)
{
    struct winsize size;
    if (ioctl(fileno(stream), TIOCGWINSZ, &size) || !size.ws_col || !size.ws_row)
        return (struct terminal_size){80, 24};
    return (struct terminal_size){size.ws_col, size.ws_row};
}

bool terminal_is_live(FILE *stream)
{
    const char *kind = getenv("TERM");
    return isatty(fileno(stream)) && !(kind && strcmp(kind, "dumb") == 0);
}

void terminal_redraw(FILE *stream, const char *text)
{
    fputc('\r', stream);
    put(stream, text, "", (size_t)terminal_size(stream).columns - 1);
    fputs("\033[K", stream);
    fflush(stream);
}

struct phrase phrase_format(const char *format, ...)
{
    struct phrase phrase;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(phrase.text, sizeof phrase.text, format, arguments);
    va_end(arguments);
    return phrase;
}

void phrase_append(struct phrase *phrase, const char *format, ...)
{
    size_t used = strlen(phrase->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(phrase->text + used, sizeof phrase->text - used, format, arguments);
    va_end(arguments);
}

static struct phrase scaled(double amount, double step, const char *const *units)
{
    for (; amount >= 999.5 && units[1]; units++)
        amount /= step;
    return phrase_format("%.*g%s", amount < 999.5 ? 3 : 15, amount, *units);
}

struct phrase phrase_bytes(double bytes)
{
    return scaled(bytes, 1024, (const char *const[]){" B", " KiB", " MiB", " GiB", " TiB", NULL});
}

struct phrase phrase_count(double count)
{
    return scaled(count, 1000, (const char *const[]){"", "k", "M", "G", NULL});
}

struct phrase phrase_rows(uint64_t count)
{
    return phrase_format("%" PRIu64 " row%s", count, count == 1 ? "" : "s");
}

struct phrase phrase_duration(double seconds)
{
    if (seconds < 59.5)
        return scaled(round(seconds * 1e6), 1000, (const char *const[]){"us", "ms", "s", NULL});
    seconds = round(seconds);
    if (seconds < 3600)
        return phrase_format("%.0fm%02.0fs", floor(seconds / 60), fmod(seconds, 60));
    if (seconds < 86400)
        return phrase_format("%.0fh%02.0fm", floor(seconds / 3600), floor(fmod(seconds, 3600) / 60));
    return phrase_format("%.0fd%02.0fh", floor(seconds / 86400), floor(fmod(seconds, 86400) / 3600));
}

struct phrase phrase_bar(double fraction)
{
    char bar[BAR_COLUMNS + 1] = "";
    for (int i = 0; i < BAR_COLUMNS; i++)
        bar[i] = i + 1 <= fraction * BAR_COLUMNS ? '#' : '.';
    return phrase_format("[%s] %3.0f%%", bar, floor(fraction * 100));
}

static struct phrase phrase_scalar(const gpucomm_value *value)
{
    char text[NUMBER_TEXT_BYTES];
    switch (value ? value->type : GPUCOMM_NIL) {
    case GPUCOMM_BOOL:
    case GPUCOMM_INT:
        return phrase_format("%" PRId64, value->as.integer);
    case GPUCOMM_UINT:
        return phrase_format("%" PRIu64, value->as.natural);
    case GPUCOMM_FLOAT: {
        /* An f32 comes as a double, and 0.4 should not read 0.4000000059604645. */
        float single = (float)value->as.real;
        return phrase_format("%s", single == value->as.real
                                       ? numeral_format(DTYPE_F32, &single, text)
                                       : numeral_format(DTYPE_F64, &value->as.real, text));
    }
    case GPUCOMM_TEXT:
        return phrase_format("%s", value->as.text);
    default:
        return phrase_format("-");
    }
}

struct phrase phrase_value(const gpucomm_value *value)
{
    struct phrase phrase = {""};
    CLI_EACH (item, value) {
        phrase_append(&phrase, "%s%s%s%s", *phrase.text ? " " : "", item->key ? item->key : "",
                      item->key ? "=" : "", phrase_scalar(item).text);
    }
    return *phrase.text ? phrase : phrase_scalar(value);
}

struct phrase phrase_flags(const gpucomm_value *map, const char *const *keys)
{
    struct phrase phrase = {""};
    for (; *keys; keys++) {
        if (cli_int(map, *keys))
            phrase_append(&phrase, "%s%s", *phrase.text ? " " : "", *keys);
    }
    return phrase;
}

static void print_row(FILE *stream, const struct phrase *cells, const int *widths, int columns)
{
    while (columns > 1 && !*cells[columns - 1].text)
        columns--;
    for (int i = 0; i < columns; i++) {
        terminal_put(stream, cells[i].text);
        if (i + 1 < columns)
            fprintf(stream, "%*s", widths[i] + 2 - (int)strlen(cells[i].text), "");
    }
    fputc('\n', stream);
}

void terminal_columns(FILE *stream, const char *const *headings, const gpucomm_value *list,
                      terminal_row_function *fill)
{
    struct phrase heading[TERMINAL_MAX_COLUMNS], cells[TERMINAL_MAX_COLUMNS];
    int widths[TERMINAL_MAX_COLUMNS], columns = 0;
    for (; headings[columns]; columns++) {
        heading[columns] = phrase_format("%s", headings[columns]);
        widths[columns] = (int)strlen(headings[columns]);
    }
    CLI_EACH (item, list) {
        for (int i = fill(item, cells) ? 0 : columns; i < columns; i++) {
            int width = (int)strlen(cells[i].text);
            widths[i] = width > widths[i] ? width : widths[i];
        }
    }
    print_row(stream, heading, widths, columns);
    CLI_EACH (item, list) {
        if (fill(item, cells))
            print_row(stream, cells, widths, columns);
    }
}
