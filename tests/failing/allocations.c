/* Linked into a copy of the daemon with --wrap, to fail its allocations as a test directs. Any thread. */
#include <errno.h>
#include <fcntl.h>
#include <msgpack.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* The file that GPUCOMM_FAILURES names, which the test maps too. */
static struct plan {
    int64_t seen;        /* allocations so far */
    int64_t first, last; /* those to fail, counted from 1 */
} * plan;

static bool fails(void)
{
    if (!plan)
        return false;
    int64_t number = __atomic_add_fetch(&plan->seen, 1, __ATOMIC_SEQ_CST);
    bool failing = number >= __atomic_load_n(&plan->first, __ATOMIC_SEQ_CST) &&
                   number <= __atomic_load_n(&plan->last, __ATOMIC_SEQ_CST);
    if (failing)
        errno = ENOMEM;
    return failing;
}

__attribute__((constructor)) static void map_plan(void)
{
    const char *path = getenv("GPUCOMM_FAILURES");
    int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (fd < 0)
        return;
    plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (plan == MAP_FAILED)
        abort();
    close(fd);
}

/* mk/failing.mk reads the names from these lines. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses) */
#define WRAP(name, type, failure, parameters, arguments)                                                     \
    type __real_##name parameters;                                                                           \
    type __wrap_##name parameters;                                                                           \
    type __wrap_##name parameters                                                                            \
    {                                                                                                        \
        return fails() ? failure : __real_##name arguments;                                                  \
    }

typedef int (*comparison)(const void *, const void *);

/* clang-format off */
WRAP(malloc, void *, NULL, (size_t size), (size))
WRAP(calloc, void *, NULL, (size_t count, size_t size), (count, size))
WRAP(realloc, void *, NULL, (void *old, size_t size), (old, size))
WRAP(strdup, char *, NULL, (const char *text), (text))
WRAP(tsearch, void *, NULL, (const void *key, void **root, comparison compare), (key, root, compare))
WRAP(memfd_create, int, -1, (const char *name, unsigned flags), (name, flags))
WRAP(mmap, void *, MAP_FAILED, (void *at, size_t size, int access, int flags, int fd, off_t offset),
     (at, size, access, flags, fd, offset))
WRAP(msgpack_unpack, int, MSGPACK_UNPACK_NOMEM_ERROR,
     (const char *data, size_t size, size_t *offset, msgpack_zone *zone, msgpack_object *result),
     (data, size, offset, zone, result))
/* clang-format on */
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses) */
