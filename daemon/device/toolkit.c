/* Finds the CUDA toolkit's libraries. Any thread. */
#include "daemon/device/toolkit.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

void *toolkit_open(const char *stem, int major, const char *symbol)
{
    const char *homes[] = {"", getenv("CUDA_HOME"), "/usr/local/cuda"};
    void *found = NULL;
    for (size_t i = 0; i < sizeof homes / sizeof *homes && !(found && dlsym(found, symbol)); i++) {
        char path[PATH_MAX];
        if (i && (!homes[i] || *homes[i] != '/'))
            continue;
        snprintf(path, sizeof path, "%s%slib%s.so.%d", homes[i], i ? "/lib64/" : "", stem, major);
        void *library = dlopen(path, RTLD_LAZY);
        if (library && found)
            dlclose(found);
        found = library ? library : found;
    }
    return found;
}
