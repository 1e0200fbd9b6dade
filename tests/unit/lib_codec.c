/* libgpucomm's encoder and decoder, held to msgpack-c and to the daemon's own framing limits. */
#include "client/lib/codec.h"
#include "tests/lib/reference.h"

#define REPLY_HEAD "\x94\x01\x07\xc0"

static unsigned seed = 1;
static char letters[400];

static unsigned below(unsigned bound)
{
    return (unsigned)rand_r(&seed) % bound;
}

/* Lengths lie on both sides of each change of header. */
static const char *word(void)
{
    return letters + sizeof letters - 1 - (below(4) ? below(40) : below(sizeof letters));
}

static gpucomm_value random_value(msgpack_zone *zone, const char *key, int depth)
{
    uint64_t bits = ((uint64_t)below(1u << 30) << 34 | below(1u << 30)) >> below(64);
    unsigned kind = below(depth < 4 ? 9 : 7), count = below(20);
    switch (kind) {
    case 0:
        return gpucomm_nil(key);
    case 1:
        return gpucomm_bool(key, bits & 1);
    case 2:
        return gpucomm_int(key, (int64_t)(bits & 1 ? ~(bits >> 1) : bits >> 1));
    case 3:
        return gpucomm_uint(key, bits | UINT64_C(1) << 63);
    case 4:
        return gpucomm_float(key, (double)(bits >> 20) + 0.5);
    case 5:
        return gpucomm_text(key, word());
    case 6:
        return gpucomm_bytes(key, letters, below(sizeof letters));
    default:
        break;
    }
    gpucomm_value *items = msgpack_zone_malloc(zone, count * sizeof *items);
    for (unsigned i = 0; i < count; i++)
        items[i] = random_value(zone, kind == 7 ? word() : NULL, depth + 1);
    return (kind == 7 ? gpucomm_map : gpucomm_list)(key, items, count);
}

static void assert_same(const gpucomm_value *a, const gpucomm_value *b)
{
    assert(a->type == b->type && a->count == b->count && !a->key == !b->key &&
           (!a->key || !strcmp(a->key, b->key)));
    if (a->type == GPUCOMM_LIST || a->type == GPUCOMM_MAP) {
        for (size_t i = 0; i < a->count; i++)
            assert_same(&a->as.items[i], &b->as.items[i]);
    } else if (a->type == GPUCOMM_TEXT || a->type == GPUCOMM_BYTES) {
        assert(!memcmp(a->as.bytes, b->as.bytes, a->count) && !b->as.text[a->count] &&
               (uintptr_t)b->as.bytes % 8 == 0);
    } else {
        assert(a->as.natural == b->as.natural);
    }
}

/* Encodes after whatever is queued, and gives the size of the message, or 0 if it was refused. */
static size_t encode(struct bytes *queue, gpucomm_value value)
{
    size_t before = bytes_size(queue);
    struct frame frame = {0};
    int code = codec_encode(queue, &(struct codec_request){.method = "m", .params = &value, .count = 1});
    size_t size = bytes_size(queue) - before;
    assert(code ? code == GPUCOMM_LIMIT && !size
                : frame_scan(&frame, queue->data + queue->end - size, size) == FRAME_COMPLETE &&
                      frame.size_bytes == size);
    return size;
}

/* From a block of the exact size, so that a sanitizer sees any read past its end. */
static const gpucomm_value *decode(const char *data, size_t size, struct pool *pool)
{
    char *copy = memcpy(malloc(size), data, size);
    const gpucomm_value *result = reference_decode(copy, size, pool);
    free(copy);
    return result;
}

/* A request as msgpack-c would write it, which must be the same bytes, as the result of a reply. */
static void wrap_in_reply(const char *request, size_t size, msgpack_zone *zone, msgpack_sbuffer *reply)
{
    msgpack_object object;
    assert(msgpack_unpack(request, size, NULL, zone, &object) == MSGPACK_UNPACK_SUCCESS);
    msgpack_sbuffer_clear(reply);
    msgpack_sbuffer_write(reply, REPLY_HEAD, 4);
    msgpack_pack_object(&(msgpack_packer){reply, msgpack_sbuffer_write}, object);
    assert(reply->size == 4 + size && !memcmp(reply->data + 4, request, size));
}

static void random_values_survive(struct bytes *queue)
{
    msgpack_zone *zone = msgpack_zone_new(4096);
    msgpack_sbuffer reply = {0};
    struct pool pool = {0};
    for (int turn = 0; turn < 3000; turn++) {
        gpucomm_value value = random_value(zone, word(), 0);
        size_t size = encode(queue, value);
        wrap_in_reply(queue->data + queue->end - size, size, zone, &reply);
        const gpucomm_value *message = decode(reply.data, reply.size, &pool);
        gpucomm_value *copy = gpucomm_copy(message->as.items[3].as.items[0].as.items);
        assert(!decode(reply.data, 1 + below((unsigned)reply.size - 1), &pool));
        reply.data[below((unsigned)reply.size)] = (char)below(256);
        decode(reply.data, reply.size, &pool);
        assert_same(&value, copy);
        free(copy);
        msgpack_zone_clear(zone);
        bytes_consume(queue, below(2) ? bytes_size(queue) : below((unsigned)bytes_size(queue)),
                      below(2) << 20);
    }
    msgpack_zone_free(zone);
    msgpack_sbuffer_destroy(&reply);
    pool_free(&pool);
}

static void every_lead_byte_is_read_at_every_length(void)
{
    struct pool pool = {0};
    for (int trial = 0; trial < 256 * 5 * 4; trial++) {
        char message[40] = REPLY_HEAD;
        for (size_t i = 4; i < sizeof message; i++)
            message[i] = (char)(trial % 4 == 3 ? below(256) : below(1 + trial % 4));
        message[trial / 4 % 5] = (char)(trial / 20);
        for (size_t size = 1; size <= sizeof message; size++)
            decode(message, size, &pool);
    }
    pool_free(&pool);
}

/* Whether a reply is taken whose result is a 32-bit header and then zeros. */
static bool takes(char *message, int lead, size_t count)
{
    struct pool pool = {0};
    message[4] = (char)lead;
    for (int i = 0; i < 4; i++)
        message[8 - i] = (char)(count >> 8 * i);
    bool taken = reference_decode(message, 9 + count, &pool);
    pool_free(&pool);
    return taken;
}

static void limits_of_replies_are_exact(void)
{
    char *message = calloc(1, WIRE_MAX_MESSAGE_BYTES + 1);
    struct pool pool = {0};
    memcpy(message, REPLY_HEAD, sizeof REPLY_HEAD);
    for (int over = 0; over < 2; over++) {
        assert(takes(message, LEAD_BYTES8 + 2, WIRE_MAX_MESSAGE_BYTES - 9 + over) == !over);
        assert(takes(message, LEAD_LIST16 + 1, WIRE_MAX_VALUES - 5 + over) == !over);
    }
    for (int depth = 2; depth < WIRE_MAX_DEPTH + 2; depth++) {
        memset(message + 4, LEAD_FIXLIST | 1, (size_t)depth - 2);
        message[2 + depth] = (char)LEAD_FIXLIST;
        assert(!reference_decode(message, 40, &pool) == (depth > WIRE_MAX_DEPTH));
    }
    pool_free(&pool);
    free(message);
}

static void limits_are_exact(struct bytes *queue)
{
    void *zeros = calloc(1, WIRE_MAX_MESSAGE_BYTES);
    size_t most = WIRE_MAX_MESSAGE_BYTES - (encode(queue, gpucomm_bytes("v", zeros, 70000)) - 70000);
    assert(!encode(queue, gpucomm_bytes("v", zeros, most + 1)));
    assert(encode(queue, gpucomm_bytes("v", zeros, most)) == WIRE_MAX_MESSAGE_BYTES);

    most = WIRE_MAX_VALUES - 8; /* the message, its four parts, the map, its key and the list */
    assert(!encode(queue, gpucomm_list("v", zeros, most + 1)) &&
           encode(queue, gpucomm_list("v", zeros, most)));

    gpucomm_value nest[WIRE_MAX_DEPTH] = {gpucomm_nil("v")};
    for (int i = 1; i < WIRE_MAX_DEPTH; i++) {
        nest[i] = gpucomm_map("v", &nest[i - 1], 1);
        assert(!encode(queue, nest[i]) == (3 + i > WIRE_MAX_DEPTH));
    }
    free(zeros);
}

int main(void)
{
    struct bytes queue = {0};
    for (size_t i = 0; i + 1 < sizeof letters; i++)
        letters[i] = (char)('a' + i % 26);
    random_values_survive(&queue);
    limits_are_exact(&queue);
    every_lead_byte_is_read_at_every_length();
    limits_of_replies_are_exact();
    bytes_free(&queue);
    return 0;
}
