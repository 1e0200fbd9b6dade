/* A private folder for a fuzzer whose subject uses files. It is removed at exit. */
#ifndef TESTS_FUZZ_FOLDER_H
#define TESTS_FUZZ_FOLDER_H

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

static char folder_path[] = "/tmp/gpucomm-fuzz-XXXXXX";

static int folder_remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

static void folder_remove(void)
{
    nftw(folder_path, folder_remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static const char *folder_make(void)
{
    if (!mkdtemp(folder_path) || atexit(folder_remove) != 0)
        abort();
    return folder_path;
}

#endif
