/* A stream read by any mix of looks and plain reads gives every byte once, and leaves nothing behind. */
#undef NDEBUG
#include <assert.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/peek.h"

#define ROUNDS 5000
#define PERIOD 251

int main(void)
{
    int ends[2];
    unsigned seed = 1;
    size_t written = 0, taken = 0, seen_bytes = 0;
    unsigned char bytes[2 * PEEK_MAX_BYTES];
    assert(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    for (int round = 0; round < ROUNDS || taken < written; round++) {
        if (round < ROUNDS && written - taken < sizeof bytes) {
            size_t length = 1 + (size_t)rand_r(&seed) % sizeof bytes;
            for (size_t i = 0; i < length; i++)
                bytes[i] = (unsigned char)(written++ % PERIOD);
            assert(write(ends[1], bytes, length) == (ssize_t)length);
        }
        peek_settle(ends[0], &seen_bytes);
        ssize_t got =
            rand_r(&seed) % 3 ? peek_receive(ends[0], bytes, &seen_bytes) : read(ends[0], bytes, 1000);
        assert(got > 0);
        for (ssize_t i = 0; i < got; i++)
            assert(bytes[i] == (taken + (size_t)i) % PERIOD);
        taken += (size_t)got;
    }
    peek_settle(ends[0], &seen_bytes);
    assert(peek_receive(ends[0], bytes, &seen_bytes) < 0 && errno == EAGAIN && seen_bytes == 0);
    return 0;
}
