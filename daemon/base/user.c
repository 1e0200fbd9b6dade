/* Finds users, and keeps their account of device memory. Loop thread. */
#include "daemon/base/user.h"

#include <grp.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/base/config.h"
#include "daemon/base/stats.h"

#define MAX_GROUPS 65536

static struct user *users;

/* A name stands before a slash in a buffer's name, and must not pass for another user's uid. */
static bool is_plain(const char *name)
{
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.@-");
    return !name[length] && length < USER_NAME_BYTES && strspn(name, "0123456789") < length &&
           !user_find(name, length);
}

void user_init(struct user *user)
{
    TAILQ_INIT(&user->receivers);
    TAILQ_INIT(&user->ended);
    for (int i = 0; i < 2; i++) {
        TAILQ_INIT(&user->queues[i].urgent);
        TAILQ_INIT(&user->queues[i].ordinary);
    }
    for (int i = 0; i < USER_COPY_QUEUES; i++)
        TAILQ_INIT(&user->copy_queues[i].copies);
}

struct user *user_get(uid_t uid)
{
    struct user *user = users;
    while (user && user->uid != uid)
        user = user->next;
    if (user)
        return user;
    user = calloc(1, sizeof *user);
    if (!user)
        return NULL;
    const struct passwd *entry = getpwuid(uid);
    if (entry && is_plain(entry->pw_name))
        snprintf(user->name, sizeof user->name, "%s", entry->pw_name);
    else
        snprintf(user->name, sizeof user->name, "%u", uid);
    user->uid = uid;
    user_init(user);
    user->next = users;
    users = user;
    return user;
}

struct user *user_find(const char *name, size_t length)
{
    for (struct user *user = users; user; user = user->next) {
        char uid[16];
        if (strlen(user->name) == length && memcmp(user->name, name, length) == 0)
            return user;
        if ((size_t)snprintf(uid, sizeof uid, "%u", user->uid) == length && memcmp(uid, name, length) == 0)
            return user;
    }
    return NULL;
}

bool user_is_admin(const struct user *user, int fd)
{
    if (user->uid == 0 || user->uid == geteuid())
        return true;
    const struct group *group = config.admin_group[0] ? getgrnam(config.admin_group) : NULL;
    if (!group)
        return false;
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.gid == group->gr_gid)
        return true;
    static gid_t groups[MAX_GROUPS];
    size = sizeof groups;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &size) != 0)
        return false;
    for (size_t i = 0; i < size / sizeof groups[0]; i++)
        if (groups[i] == group->gr_gid)
            return true;
    return false;
}

uint64_t user_device_limit(void)
{
    return config.user_device_mib ? MIB(config.user_device_mib) : stats.gauges.device_total_bytes;
}

int user_charge_device(struct user *user, uint64_t size_bytes, struct error *error)
{
    if (config.user_device_mib && !user->limit_waived &&
        user->device_bytes + size_bytes > user_device_limit()) {
        stats.counters.refused_device_bytes++;
        return error_set(error, ERROR_LIMIT,
                         "this needs %" PRIu64 " bytes of device memory, and you hold %" PRIu64
                         " of your %" PRIu64 "; delete a buffer or have user_device_mib raised",
                         size_bytes, user->device_bytes, user_device_limit());
    }
    if (stats.gauges.device_bytes + size_bytes > stats.gauges.device_total_bytes)
        return error_set(error, ERROR_NO_MEMORY,
                         "this needs %" PRIu64 " bytes of device memory, and at most %" PRIu64 " are free",
                         size_bytes, stats.gauges.device_total_bytes - stats.gauges.device_bytes);
    user->device_bytes += size_bytes;
    stats.gauges.device_bytes += size_bytes;
    return 0;
}

void user_refund_device(struct user *user, uint64_t size_bytes)
{
    user->device_bytes -= size_bytes;
    stats.gauges.device_bytes -= size_bytes;
}
