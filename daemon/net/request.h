/* A request from its arrival to its reply. Loop thread. */
#ifndef DAEMON_NET_REQUEST_H
#define DAEMON_NET_REQUEST_H

#include "daemon/net/conn.h"
#include "daemon/net/pack.h"

struct method;
struct params;

/* Lives on the stack while its method runs. To answer later, a method copies it with request_keep. */
struct request {
    struct conn *conn; /* NULL once a kept request has been released */
    struct method *method;
    uint64_t arrived_ns, weight_bytes;
    uint32_t msgid;
    bool silent; /* a notification, or answered already */
    bool kept, is_wait;
    LIST_ENTRY(request) link; /* while it is kept */
};

/* Serves one whole message. */
void request_serve(struct conn *conn, const char *bytes, size_t length);
/* Serves the message that starts at `bytes` if it only repeats a `run`, and returns its length; else 0. */
size_t request_serve_again(struct conn *conn, const char *bytes, size_t length);
/* From as much of a message as there is; WIRE_UNKNOWN_MSGID if that is too little. */
uint32_t request_peek_msgid(const char *bytes, size_t length);

/* From now on every request is refused with this error. */
void request_refuse_all(enum error_code code, const char *text);

/* Fails with LIMIT if the user has too much unread to be given a reply of this size. */
int request_check_room(const struct request *request, uint64_t reply_bytes, struct error *error);
/* Fails with LIMIT if the user has too much under way for a request that may outlast its connection. */
int request_check_backlog(const struct request *request, struct error *error);
/* `weight_bytes` is the memory that the request and its reply will hold. */
void request_keep(struct request *kept, const struct request *request, uint64_t weight_bytes);
void request_keep_wait(struct request *kept, const struct request *request);

/* Starts the reply, to which the caller adds exactly one value. The request stays kept. */
msgpack_packer *request_answer(struct request *request);
/* Lets go of a kept request, answered or not. Does nothing to any other, or a second time. */
void request_release(struct request *request);
/* Each answers and releases. */
void request_succeed(struct request *request);
void request_fail(struct request *request, const struct error *error);
/* Fails every kept request. Their holders are not told. */
void request_fail_all(const struct error *error);

#endif
