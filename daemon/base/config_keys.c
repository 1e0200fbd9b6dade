/* Each configuration key's default and range, and its value as text. Loop thread. */
#include "daemon/base/config_keys.h"

#include <ctype.h>
#include <grp.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#define MEMBER(name) #name, offsetof(struct config, name), sizeof(config.name)
#define FIXED(name) MEMBER(name), false
#define RELOADS(name) MEMBER(name), true
#define WORDS(key) ((int64_t)(sizeof(key)->words / sizeof(key)->words[0]))

/* Far above any use, and small enough to be turned into nanoseconds or bytes without overflow. */
#define MOST INT32_MAX

const struct config_key config_keys[CONFIG_KEYS] = {
    {FIXED(socket), CONFIG_PATH, .help = "the Unix socket to listen on"},
    {FIXED(socket_mode), CONFIG_MODE, "0660", "its permissions", .high = 0777},
    {FIXED(state_dir), CONFIG_PATH, .help = "the folder of kept buffers and loaded ops"},
    {FIXED(cache_dir), CONFIG_PATH, .help = "the folder of compiled ops"},
    {FIXED(backend), CONFIG_WORD, "auto", "where jobs run", .words = {"auto", "cuda", "cpu"}},
    {FIXED(device), CONFIG_NUMBER, "0", "the CUDA device", .high = 1023},
    {FIXED(handoff), CONFIG_WORD, "auto", "how small calls reach the card",
     .words = {"auto", "tagged", "fenced"}},
    {FIXED(worker_sms), CONFIG_SHARE, "auto", "the SMs that the worker takes; auto is all, or 12% under MPS",
     .low = CONFIG_LEAST_SMS, 1024},
    {FIXED(cpu_threads), CONFIG_NUMBER, "0", "threads of the cpu back end; 0 is one for each core",
     .high = 1024},

    {RELOADS(admin_group), CONFIG_GROUP, "", .help = "a group whose members are administrators"},
    {RELOADS(log_level), CONFIG_WORD, "info", "the least urgent messages to log",
     .words = {[LOG_ERR] = "error", [LOG_WARNING] = "warning", [LOG_INFO] = "info", [LOG_DEBUG] = "debug"}},
    {RELOADS(idle_park_ms), CONFIG_TIME_OR_NEVER, "2000", "idle time before the worker leaves the card",
     .high = MOST},
    {RELOADS(spin_us), CONFIG_NUMBER, "200", "how long the daemon polls after a request or a reply",
     .high = 1000000},
    {RELOADS(crew_teams), CONFIG_NUMBER, "0", "the most teams in one crew; 0 lets the back end choose",
     .high = 1024},
    {RELOADS(relaunch), CONFIG_WORD, "needed", "when the worker is launched anew",
     .words = {"needed", "mapping"}},
    {RELOADS(tile_timeout_ms), CONFIG_TIME_OR_NEVER, "2000", "a tile that takes longer is a fault", .low = 1,
     MOST},
    {RELOADS(stop_grace_ms), CONFIG_NUMBER, "500", "time for rounds to finish at a stop", .high = MOST},
    {RELOADS(op_fault_limit), CONFIG_NUMBER, "3", "faults that disable a loaded op", .low = 1, MOST},
    {RELOADS(compile_timeout_ms), CONFIG_NUMBER, "30000", "time for compiling one op", .low = 1, MOST},
    {RELOADS(compile_memory_mib), CONFIG_NUMBER, "2048", "memory for compiling one op", .low = 1, MOST},
    {RELOADS(lane_payload_mib), CONFIG_NUMBER, "4", "the most that a lane's call carries each way", .low = 1,
     1024},
    {RELOADS(user_device_mib), CONFIG_NUMBER, "0", "device memory for each user; 0 is the whole card",
     .high = MOST},
    {RELOADS(user_pinned_mib), CONFIG_NUMBER, "4096", "pinned memory for each user", .low = 1, MOST},
    {RELOADS(user_jobs), CONFIG_NUMBER, "16384", "unfinished jobs for each user", .low = 1, MOST},
    {RELOADS(user_lanes), CONFIG_NUMBER, "64", "open lanes for each user", .high = MOST},
    {RELOADS(user_connections), CONFIG_NUMBER, "2048", "connections for each user", .low = 1, MOST},
    {RELOADS(user_unread_mib), CONFIG_NUMBER, "256", "unread replies for each user", .low = 1, MOST},
    {RELOADS(ended_jobs), CONFIG_NUMBER, "4096", "ended jobs that stay readable, for each user", .low = 1,
     MOST},
    {RELOADS(ended_mib), CONFIG_NUMBER, "256", "their outputs, for each user", .low = 1, MOST},
};

const struct config_key *config_key_find(const char *name)
{
    for (const struct config_key *key = config_keys; key < config_keys + CONFIG_KEYS; key++) {
        size_t i = 0;
        while (name[i] && (name[i] == '-' ? '_' : name[i]) == key->name[i])
            i++;
        if (!name[i] && !key->name[i])
            return key;
    }
    return NULL;
}

static void join_words(const struct config_key *key, char *text, size_t size_bytes)
{
    size_t length = 0;
    for (int64_t i = 0; i < WORDS(key); i++)
        if (key->words[i])
            length += snprintf(text + length, size_bytes - length, "%s%s", length ? "|" : "", key->words[i]);
}

static int set_text(const struct config_key *key, char *member, const char *text, struct error *error)
{
    if (strlen(text) >= key->size_bytes)
        return error_set(error, ERROR_BAD_ARGUMENT, "takes at most %zu bytes", key->size_bytes - 1);
    if (key->kind == CONFIG_PATH && !*text)
        return error_set(error, ERROR_BAD_ARGUMENT, "takes a path, and none is given");
    if (key->kind == CONFIG_PATH && *text == '~')
        return error_set(error, ERROR_BAD_ARGUMENT, "'~' is not expanded in '%s'; give the whole path", text);
    if (key->kind == CONFIG_GROUP && *text && !getgrnam(text))
        return error_set(error, ERROR_BAD_ARGUMENT, "there is no group named '%s'", text);
    strncpy(member, text, key->size_bytes); /* the padding lets members be compared whole */
    return 0;
}

static int set_word(const struct config_key *key, int64_t *member, const char *text, struct error *error)
{
    for (int64_t i = 0; i < WORDS(key); i++) {
        if (key->words[i] && strcasecmp(text, key->words[i]) == 0) {
            *member = i;
            return 0;
        }
    }
    char words[64];
    join_words(key, words, sizeof words);
    return error_set(error, ERROR_BAD_ARGUMENT, "takes one of %s, not '%s'", words, text);
}

static int set_number(const struct config_key *key, int64_t *member, const char *text, struct error *error)
{
    bool may_be_never = key->kind == CONFIG_TIME_OR_NEVER;
    if (may_be_never && strcasecmp(text, "never") == 0) {
        *member = CONFIG_NEVER;
        return 0;
    }
    char *end;
    int64_t value = strtoll(text, &end, key->kind == CONFIG_MODE ? 8 : 10);
    if (isdigit((unsigned char)*text) && !*end && value >= key->low && value <= key->high) {
        *member = value;
        return 0;
    }
    if (key->kind == CONFIG_MODE)
        return error_set(error, ERROR_BAD_ARGUMENT, "takes an octal mode such as 0660, not '%s'", text);
    return error_set(error, ERROR_BAD_ARGUMENT,
                     "takes a whole number from %" PRId64 " to %" PRId64 "%s, not '%s'", key->low, key->high,
                     may_be_never ? " or 'never'" : "", text);
}

static int set_share(const struct config_key *key, int64_t *member, const char *text, struct error *error)
{
    char *end;
    int64_t value = strtoll(text, &end, 10);
    bool is_percentage = strcmp(end + strspn(end, " "), "%") == 0;
    bool fits = is_percentage ? value >= 1 && value <= 100 : !*end && value >= key->low && value <= key->high;
    if (strcasecmp(text, "auto") != 0 && !(isdigit((unsigned char)*text) && fits))
        return error_set(error, ERROR_BAD_ARGUMENT,
                         "takes a whole number from %" PRId64 " to %" PRId64
                         ", a whole percentage from 1%% to 100%% or 'auto', not '%s'",
                         key->low, key->high, text);
    *member = is_percentage ? -value : value;
    return 0;
}

int config_key_set(const struct config_key *key, struct config *target, const char *text, struct error *error)
{
    void *member = (char *)target + key->offset;
    if (key->kind == CONFIG_PATH || key->kind == CONFIG_GROUP)
        return set_text(key, member, text, error);
    if (key->kind == CONFIG_SHARE)
        return set_share(key, member, text, error);
    return key->kind == CONFIG_WORD ? set_word(key, member, text, error)
                                    : set_number(key, member, text, error);
}

void config_key_print(const struct config_key *key, const struct config *source, FILE *stream)
{
    const void *member = (const char *)source + key->offset;
    const int64_t *number = member;
    if (key->kind == CONFIG_PATH || key->kind == CONFIG_GROUP)
        fputs(member, stream);
    else if (key->kind == CONFIG_WORD)
        fputs(key->words[*number], stream);
    else if (key->kind == CONFIG_MODE)
        fprintf(stream, "%04o", (unsigned)*number);
    else if (key->kind == CONFIG_SHARE && *number == 0)
        fputs("auto", stream);
    else if (key->kind == CONFIG_SHARE && *number < 0)
        fprintf(stream, "%" PRId64 "%%", -*number);
    else if (*number == CONFIG_NEVER)
        fputs("never", stream);
    else
        fprintf(stream, "%" PRId64, *number);
}

void config_key_print_form(const struct config_key *key, FILE *stream)
{
    static const char *const forms[] = {
        [CONFIG_PATH] = "PATH", [CONFIG_GROUP] = "GROUP",           [CONFIG_MODE] = "MODE",
        [CONFIG_NUMBER] = "N",  [CONFIG_TIME_OR_NEVER] = "N|never", [CONFIG_SHARE] = "N|N%|auto"};
    char words[64] = "";
    join_words(key, words, sizeof words);
    fputs(key->kind == CONFIG_WORD ? words : forms[key->kind], stream);
}
