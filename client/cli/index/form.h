/* What an index's rows are like. Main thread. */
#ifndef CLIENT_CLI_INDEX_FORM_H
#define CLIENT_CLI_INDEX_FORM_H

#include "client/cli/options.h"

#define FORM_MAX_FIELDS 4

struct form {
    const char *name;
    enum dtype dtype;
    uint64_t dims, rows;
    int field_count;
    char fields[FORM_MAX_FIELDS][WIRE_MAX_NAME + 1];
};

enum cli_status form_fetch(struct form *form, const char *name);
/* Fields travel by position, so values for this form would be misplaced in an index that has since taken the
 * name with other fields. Fails if there is one. */
enum cli_status form_confirm(const struct form *form);
/* Sorts an option's FIELD=VALUE words by field. A field that has none gets NULL. */
enum cli_status form_match_fields(const struct form *form, enum option_id option,
                                  const char *values[FORM_MAX_FIELDS]);

#endif
