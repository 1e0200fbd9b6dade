/* Finds the headers that an op's text names. Any thread. */
#include "proto/include.h"

#include <string.h>

const char *include_find(const char *text, size_t *name_length)
{
    static const char word[] = "include";
    while ((text = strchr(text, '#'))) {
        text += 1 + strspn(text + 1, " \t");
        if (strncmp(text, word, strlen(word)) != 0)
            continue;
        text += strlen(word);
        text += strspn(text, " \t");
        if (*text != '"')
            continue;
        *name_length = strcspn(++text, "\"\r\n");
        if (*name_length && text[*name_length] == '"')
            return text;
    }
    return NULL;
}
