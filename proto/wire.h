/* The fixed numbers of protocol 1. */
#ifndef PROTO_WIRE_H
#define PROTO_WIRE_H

#define WIRE_PROTOCOL 1
#define WIRE_RELEASE "0.2.0"

#define WIRE_MAX_MESSAGE_BYTES (64u << 20)
#define WIRE_MAX_VALUES (1u << 20)
#define WIRE_MAX_DEPTH 16
/* Array data in one reply: a message, less room for the keys around the data. */
#define WIRE_MAX_DATA_BYTES (WIRE_MAX_MESSAGE_BYTES - 8192u)
#define WIRE_MAX_NAME 64
#define WIRE_MAX_RANK 8
#define WIRE_MAX_PAGE 4096u /* entries of a list */
#define WIRE_UNKNOWN_MSGID 0xffffffffu

#define WIRE_SYSTEM_SOCKET "/run/gpucomm/gpucomm.sock"
#define WIRE_USER_SOCKET "gpucomm/gpucomm.sock" /* under $XDG_RUNTIME_DIR */

enum wire_kind { WIRE_REQUEST, WIRE_REPLY, WIRE_NOTIFICATION };

#endif
