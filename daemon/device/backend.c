/* Chooses the back end. Loop thread. */
#include "daemon/device/backend.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/config.h"
#include "daemon/base/log.h"

const struct backend *backend;
struct card card;

static bool starts_with(const char *folder, const char *file, const char *start)
{
    char path[PATH_MAX], line[16] = "";
    snprintf(path, sizeof path, "%s/%s", folder, file);
    FILE *stream = fopen(path, "re");
    if (!stream)
        return false;
    bool found = fgets(line, sizeof line, stream) && strncmp(line, start, strlen(start)) == 0;
    fclose(stream);
    return found;
}

/* The bus shows a card even when its driver is missing or broken, which is just when it matters. */
static bool machine_has_card(void)
{
    bool found = access("/dev/nvidiactl", F_OK) == 0 || access("/usr/lib/wsl/lib/libcuda.so.1", F_OK) == 0;
    glob_t devices = {0};
    glob("/sys/bus/pci/devices/*", 0, NULL, &devices);
    for (size_t i = 0; i < devices.gl_pathc && !found; i++)
        found = starts_with(devices.gl_pathv[i], "vendor", "0x10de") &&
                starts_with(devices.gl_pathv[i], "class", "0x03");
    globfree(&devices);
    return found;
}

int backend_open(struct error *error)
{
    bool automatic = config.backend == CONFIG_BACKEND_AUTO;
    if (automatic ? machine_has_card() : config.backend == CONFIG_BACKEND_CUDA) {
#ifdef HAVE_CUDA
        backend = &backend_cuda;
#else
        return error_set(error, ERROR_IO,
                         "this gpucommd was built without CUDA; build it with nvcc, or choose --backend cpu");
#endif
    } else {
        backend = &backend_cpu;
        if (automatic)
            log_write(LOG_INFO, NULL, "this machine has no NVIDIA device, so jobs run on the cpu back end");
    }
    if (backend->open(&card, error))
        return -1;
    if (card.is_under_mps && card.worker_sms == card.sms)
        log_write(
            LOG_WARNING, NULL,
            "the worker takes all the %u SMs that MPS gives it; other programs get none of them until it "
            "parks (worker_sms)",
            card.sms);
    return 0;
}
