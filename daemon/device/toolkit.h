/* Finds the CUDA toolkit's libraries, which only loading an op needs. Blocks; any thread. */
#ifndef DAEMON_DEVICE_TOOLKIT_H
#define DAEMON_DEVICE_TOOLKIT_H

/* Ends a message that names a library. */
#define TOOLKIT_PLACES "on the daemon's library path, in $CUDA_HOME/lib64 or in /usr/local/cuda/lib64"

/* dlopen's handle of lib`stem`.so.`major`, or NULL. Of several, the first that has `symbol`, or else the
 * last. */
void *toolkit_open(const char *stem, int major, const char *symbol);

#endif
