/* Whatever unpacks as a request or a packet packs again, and from then on nothing changes. */
#include <stdlib.h>
#include <string.h>

#include "service.fbs.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static GByteArray *repack(const struct flat_type *type, const GByteArray *frame)
{
    auto_arena arena = {0};
    const void *object = flat_unpack(type, frame->data, frame->len, &arena, NULL);
    GByteArray *packed = object ? g_byte_array_new() : NULL;
    if (object)
        flat_pack(type, object, packed);
    return packed;
}

static void check(const struct flat_type *type, const GByteArray *frame)
{
    g_autoptr(GByteArray) first = repack(type, frame);
    g_autoptr(GByteArray) second = first ? repack(type, first) : NULL;
    if (first && (!second || first->len != second->len || memcmp(first->data, second->data, first->len) != 0))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < FLAT_PREFIX_SIZE)
        return 0;
    /* A channel cuts frames by their size prefix, so the prefix that reaches the unpacker is always right. */
    GByteArray frame = {g_memdup2(data, size), size};
    memcpy(frame.data, &(uint32_t){size - FLAT_PREFIX_SIZE}, FLAT_PREFIX_SIZE);
    check(&rpc_request_type, &frame);
    check(&rpc_packet_type, &frame);
    g_free(frame.data);
    return 0;
}
