/* The configuration keys: one table serves the file, the flags, the help and reloading. Loop thread. */
#ifndef DAEMON_BASE_CONFIG_KEYS_H
#define DAEMON_BASE_CONFIG_KEYS_H

#include <stdbool.h>
#include <stdio.h>
#include <syslog.h>

#include "daemon/base/config.h"

enum config_kind {
    CONFIG_PATH,
    CONFIG_GROUP,
    CONFIG_MODE,
    CONFIG_NUMBER,
    CONFIG_TIME_OR_NEVER,
    CONFIG_SHARE,
    CONFIG_WORD
};

struct config_key {
    const char *name;
    size_t offset, size_bytes; /* in struct config */
    bool reloads;
    enum config_kind kind;
    const char *standard; /* the default; NULL where it depends on who runs the daemon */
    const char *help;
    int64_t low, high;
    const char *words[LOG_DEBUG + 1]; /* a word's value is its index; there may be gaps */
};

#define CONFIG_KEYS 29
extern const struct config_key config_keys[CONFIG_KEYS];

/* Dashes may stand for underscores. NULL if there is no such key. */
const struct config_key *config_key_find(const char *name);
/* Fails with what the key takes, and without the key's name. */
int config_key_set(const struct config_key *key, struct config *target, const char *text,
                   struct error *error);
void config_key_print(const struct config_key *key, const struct config *source, FILE *stream);
/* What the key takes, as the help shows it: "N|never". */
void config_key_print_form(const struct config_key *key, FILE *stream);

/* Sets the keys that the text of a file gives. Fails with "name:line: cause". */
int config_file_parse(FILE *stream, const char *name, struct config *target, struct error *error);

#endif
