/* Keeps the names of missing buffers until they are created anew or deleted. Loop thread. */
#include "daemon/state/missing.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Later ones are left out. A restart adds its newest losses first. */
#define MISSING_MAX 131072u

static void *tree;
static TAILQ_HEAD(, missing) all = TAILQ_HEAD_INITIALIZER(all);
static size_t count;

static int compare_missing(const void *first, const void *second)
{
    const struct missing *a = first, *b = second;
    int order = strcmp(a->name, b->name);
    return order ? order : (a->owner->uid > b->owner->uid) - (a->owner->uid < b->owner->uid);
}

static struct missing *find(struct user *owner, const char *name)
{
    struct missing key = {.owner = owner};
    if (!count)
        return NULL;
    snprintf(key.name, sizeof key.name, "%s", name);
    struct missing **found = tfind(&key, &tree, compare_missing);
    return found ? *found : NULL;
}

void missing_add(struct user *owner, const char *name, bool shared, enum missing_cause cause)
{
    struct missing *missing = count == MISSING_MAX || find(owner, name) ? NULL : malloc(sizeof *missing);
    if (!missing)
        return;
    *missing = (struct missing){.owner = owner, .shared = shared, .cause = cause};
    snprintf(missing->name, sizeof missing->name, "%s", name);
    if (!tsearch(missing, &tree, compare_missing)) {
        free(missing);
        return;
    }
    TAILQ_INSERT_TAIL(&all, missing, link);
    count++;
}

const struct missing *missing_find(struct user *owner, const char *name)
{
    return find(owner, name);
}

void missing_explain(const struct missing *missing, struct error *error)
{
    static const struct {
        enum error_code code;
        const char *text;
    } causes[] = {
        [MISSING_LOST] = {ERROR_DEVICE_FAULT, "was lost in a device fault; create it anew"},
        [MISSING_DAMAGED] = {ERROR_NOT_FOUND,
                             "did not come back: its file is damaged and has been set aside; "
                             "see the daemon's log, or create it anew"},
        [MISSING_UNREADABLE] = {ERROR_IO,
                                "did not come back: its file could not be read; see the daemon's log"},
        [MISSING_NO_ROOM] = {ERROR_NO_MEMORY, "did not come back: there was no room for it; its file is "
                                              "untouched, and is tried again at the next start"},
    };
    error_set(error, causes[missing->cause].code, "buffer '%s' %s", missing->name,
              causes[missing->cause].text);
}

void missing_forget(struct user *owner, const char *name)
{
    struct missing *missing = find(owner, name);
    if (!missing)
        return;
    tdelete(missing, &tree, compare_missing);
    TAILQ_REMOVE(&all, missing, link);
    count--;
    free(missing);
}

const struct missing *missing_first(void)
{
    return TAILQ_FIRST(&all);
}
