/* The part of `status` that is by op. Loop thread. */
#ifndef DAEMON_RPC_USAGE_H
#define DAEMON_RPC_USAGE_H

#include "daemon/base/peer.h"
#include "daemon/rpc/pack.h"

/* Packs a map of the ops and programs that have been used, and that this client may see. */
void usage_pack(msgpack_packer *packer, const struct peer *peer);

#endif
