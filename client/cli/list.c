/* Parses an array typed as an argument. Any thread. */
#include "client/cli/list.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/file/numeral.h"

#define BLANKS " \t\r\n"
#define UNSEEN UINT64_MAX

struct list {
    const char *at;
    enum dtype dtype;
    char *next_element;
    struct shape *shape;
    bool *rounded;
    struct error *error;
};

bool list_is_one(const char *text)
{
    /* A buffer of another user is OWNER/NAME, and an owner may be a number. */
    return strpbrk(text, ",;[" BLANKS) ||
           (!isalpha((unsigned char)*text) && *text != '_' && !strchr(text, '/'));
}

static bool take(struct list *list, char mark)
{
    list->at += strspn(list->at, BLANKS);
    bool found = *list->at == mark;
    list->at += found;
    return found;
}

static int parse_number(struct list *list)
{
    char text[128];
    list->at += strspn(list->at, BLANKS);
    size_t length = strcspn(list->at, ",;[]" BLANKS);
    if (!length)
        return error_set(list->error, ERROR_BAD_ARGUMENT, "a number is missing; a list is written 1,2,3");
    snprintf(text, sizeof text, "%.*s", (int)length, list->at);
    list->at += length;
    enum numeral_result result =
        length < sizeof text ? numeral_store(text, list->dtype, list->next_element) : NUMERAL_NOT_A_NUMBER;
    if (result == NUMERAL_NOT_A_NUMBER)
        return error_set(list->error, ERROR_BAD_ARGUMENT, "'%s' is not a number; a file is written @FILE",
                         text);
    if (result == NUMERAL_DOES_NOT_FIT)
        return error_set(list->error, ERROR_BAD_ARGUMENT, "%s does not fit %s", text,
                         dtype_name(list->dtype));
    *list->rounded |= result == NUMERAL_ROUNDED;
    list->next_element += dtype_size(list->dtype);
    return 0;
}

static int end_dimension(struct list *list, int depth, uint64_t length)
{
    uint64_t *dim = &list->shape->dims[depth];
    if (*dim != UNSEEN && *dim != length)
        return error_set(list->error, ERROR_BAD_ARGUMENT, "its rows are not all of one length");
    *dim = length;
    return 0;
}

static int parse_numbers(struct list *list, int depth)
{
    uint64_t length = 0;
    do {
        if (parse_number(list))
            return -1;
        length++;
    } while (take(list, ','));
    return end_dimension(list, depth, length);
}

static int parse_rows(struct list *list)
{
    uint64_t rows = 0;
    list->shape->rank = strchr(list->at, ';') ? 2 : 1;
    do {
        if (parse_numbers(list, list->shape->rank - 1))
            return -1;
        rows++;
    } while (take(list, ';') && *list->at);
    return list->shape->rank == 2 ? end_dimension(list, 0, rows) : 0;
}

static int parse_brackets(struct list *list, int depth)
{
    uint64_t length = 0;
    if (!take(list, '['))
        return error_set(list->error, ERROR_BAD_ARGUMENT, "its rows are not all of one depth");
    if (depth + 1 == list->shape->rank) {
        if (take(list, ']'))
            return end_dimension(list, depth, 0);
        if (parse_numbers(list, depth))
            return -1;
    } else {
        do {
            if (parse_brackets(list, depth + 1))
                return -1;
            length++;
        } while (take(list, ','));
        if (end_dimension(list, depth, length))
            return -1;
    }
    return take(list, ']') ? 0 : error_set(list->error, ERROR_BAD_ARGUMENT, "a , or ] is missing");
}

int list_parse(const char *text, enum dtype dtype, void *elements, struct shape *shape, bool *rounded,
               struct error *error)
{
    struct list list = {text, dtype, elements, shape, rounded, error};
    *rounded = false;
    for (int i = 0; i < WIRE_MAX_RANK; i++)
        shape->dims[i] = UNSEEN;
    for (shape->rank = 0; take(&list, '[');) {
        if (++shape->rank > WIRE_MAX_RANK)
            return error_set(error, ERROR_BAD_ARGUMENT, "it has more than %d dimensions", WIRE_MAX_RANK);
    }
    list.at = text;
    if (shape->rank ? parse_brackets(&list, 0) : parse_rows(&list))
        return -1;
    list.at += strspn(list.at, BLANKS);
    return *list.at ? error_set(error, ERROR_BAD_ARGUMENT, "a comma is missing before '%.20s'", list.at) : 0;
}
