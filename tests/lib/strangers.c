/* For tests against a scripted server: makes two calls at once, and prints each outcome. */
#include <stdio.h>

#include "tests/lib/scenario.h"

static void two_pings(gpucomm *client)
{
    uint64_t ids[2];
    for (int i = 0; i < 2; i++)
        OK(gpucomm_send(client, "ping", NULL, 0, &ids[i]));
    for (int i = 0; i < 2; i++) {
        gpucomm_reply reply;
        OK(gpucomm_await(client, ids[i], GPUCOMM_FOREVER, &reply));
        CHECK(!reply.code || reply.code == GPUCOMM_OTHER ||
              strstr(gpucomm_error(), gpucomm_code_name(reply.code)) == gpucomm_error());
        puts(reply.code ? gpucomm_error() : gpucomm_to_text(reply.result, "?"));
    }
}

const struct scenario scenarios[] = {SCENARIO(two_pings), {NULL, NULL}};
