/* Embeds the built-in ops and the worker's device code. Constant data, for any thread.
 * The Makefile writes builtin_ops.h, with one BUILTIN(id, name, stem, file) for each op. */
#include "daemon/device/builtin.h"

#include <assert.h>

#define EMBED(label, directive)                                                                              \
    __asm__(".pushsection .rodata\n.balign 16\n" #label "_begin:\n" directive "\n" #label "_end:\n"          \
            ".byte 0\n.popsection");                                                                         \
    extern const char label##_begin[] __attribute__((visibility("hidden")));                                 \
    extern const char label##_end[] __attribute__((visibility("hidden")));

#ifdef HAVE_CUDA
#define IMAGE(path) ".incbin \"" BUILTIN_IMAGES "/" path ".fatbin\""
#else
#define IMAGE(path) ""
#endif

EMBED(worker_image, IMAGE("worker"))
EMBED(linked_image, IMAGE("linked"))

#define BUILTIN(id, name, stem, file)                                                                        \
    extern const op_entry op_builtin_##id;                                                                   \
    EMBED(source_##id, ".incbin \"" file "\"")                                                               \
    EMBED(image_##id, IMAGE("ops/" stem))
#include "builtin_ops.h"
#undef BUILTIN

static const struct {
    const char *name, *symbol;
    const op_entry *host_entry;
    const char *source, *source_end, *image, *image_end;
} builtins[] = {
#define BUILTIN(id, name, stem, file)                                                                        \
    {name,                                                                                                   \
     "op_builtin_" #id,                                                                                      \
     &op_builtin_##id,                                                                                       \
     source_##id##_begin,                                                                                    \
     source_##id##_end,                                                                                      \
     image_##id##_begin,                                                                                     \
     image_##id##_end},
#include "builtin_ops.h"
#undef BUILTIN
};

static struct embedded between(const char *begin, const char *end)
{
    return (struct embedded){begin, (size_t)(end - begin)};
}

size_t builtin_count(void)
{
    return sizeof builtins / sizeof builtins[0];
}

struct builtin builtin_get(size_t index)
{
    assert(index < builtin_count());
    return (struct builtin){
        .name = builtins[index].name,
        .symbol = builtins[index].symbol,
        .host_entry = builtins[index].host_entry,
        .source = between(builtins[index].source, builtins[index].source_end),
        .image = between(builtins[index].image, builtins[index].image_end),
    };
}

struct embedded builtin_worker_image(void)
{
    return between(worker_image_begin, worker_image_end);
}

struct embedded builtin_linked_image(void)
{
    return between(linked_image_begin, linked_image_end);
}
