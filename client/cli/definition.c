/* Turns JSON into values. Main thread. */
#include "client/cli/definition.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/file/scan.h"

bool definition_is_one(const char *text)
{
    text += scan_mark_length(text);
    return text[strspn(text, " \t\r\n")] == '{';
}

/* Takes the items of lists and maps from `*spare`. The parser bounds the depth. */
static gpucomm_value convert(const char *key, json_t *json, gpucomm_value **spare)
{
    gpucomm_value *items = *spare;
    size_t count = 0;
    const char *name;
    json_t *item;
    switch (json_typeof(json)) {
    case JSON_OBJECT:
        *spare += json_object_size(json);
        json_object_foreach (json, name, item)
            items[count++] = convert(name, item, spare);
        return gpucomm_map(key, items, count);
    case JSON_ARRAY:
        *spare += json_array_size(json);
        json_array_foreach (json, count, item)
            items[count] = convert(NULL, item, spare);
        return gpucomm_list(key, items, count);
    case JSON_STRING:
        return gpucomm_text(key, json_string_value(json));
    case JSON_INTEGER:
        return gpucomm_int(key, json_integer_value(json));
    case JSON_REAL:
        return gpucomm_float(key, json_real_value(json));
    default:
        return json_is_null(json) ? gpucomm_nil(key) : gpucomm_bool(key, json_is_true(json));
    }
}

int definition_parse(const char *text, size_t length, gpucomm_value **definition, struct error *error)
{
    json_error_t why;
    size_t mark = scan_mark_length(text);
    json_t *json = json_loadb(text + mark, length - mark, JSON_REJECT_DUPLICATES, &why);
    *definition = NULL;
    if (!json && memchr(text, 0, length))
        return error_set(error, ERROR_BAD_ARGUMENT,
                         "it has NUL bytes, so it is UTF-16 or binary; save it as UTF-8");
    if (!json)
        return error_set(error, ERROR_BAD_ARGUMENT, "line %d, column %d: not JSON: %s", why.line, why.column,
                         why.text);
    bool is_object = json_is_object(json);
    /* An item takes two bytes of text at least, with its comma or bracket. */
    gpucomm_value *items = is_object ? calloc(length / 2 + 1, sizeof *items) : NULL, *spare = items;
    if (items) {
        gpucomm_value root = convert(NULL, json, &spare);
        *definition = gpucomm_copy(&root);
    }
    free(items);
    json_decref(json);
    if (!is_object)
        return error_set(error, ERROR_BAD_ARGUMENT,
                         "a program is a JSON object with nodes and outputs; `gpucomm put` reads an array");
    return *definition ? 0 : error_set(error, ERROR_NO_MEMORY, "out of memory");
}
