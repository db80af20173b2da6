#include "output/packed_numbers.h"

#include <zlib.h>

#include "output/append.h"

enum {
    BLOCK_SIZE = 16 * 1024,
    LONGEST_NUMBER = 10,
};

struct packed_numbers {
    GString *out;
    z_stream zlib;
    int base64_state, base64_saved;
    size_t size;
    uint8_t bytes[BLOCK_SIZE + LONGEST_NUMBER];
};

struct packed_numbers *packed_numbers_create(GString *out)
{
    struct packed_numbers *list = g_new0(struct packed_numbers, 1);
    list->out = out;
    if (deflateInit(&list->zlib, Z_BEST_SPEED) != Z_OK)
        g_error("out of memory");
    return list;
}

static void pack(struct packed_numbers *list, int flush)
{
    list->zlib.next_in = list->bytes;
    list->zlib.avail_in = list->size;
    do {
        uint8_t compressed[BLOCK_SIZE];
        char text[2 * BLOCK_SIZE];
        list->zlib.next_out = compressed;
        list->zlib.avail_out = sizeof compressed;
        deflate(&list->zlib, flush);
        size_t size = sizeof compressed - list->zlib.avail_out;
        size = g_base64_encode_step(compressed, size, FALSE, text, &list->base64_state, &list->base64_saved);
        append_bytes(list->out, text, size);
    } while (!list->zlib.avail_out);
    list->size = 0;
}

void packed_numbers_add(struct packed_numbers *list, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        list->bytes[list->size++] = number | 0x80;
    list->bytes[list->size++] = number;
    if (list->size >= BLOCK_SIZE)
        pack(list, Z_NO_FLUSH);
}

void packed_numbers_add_signed(struct packed_numbers *list, int64_t number)
{
    packed_numbers_add(list, number < 0 ? ~((uint64_t)number << 1) : (uint64_t)number << 1);
}

void packed_numbers_finish(struct packed_numbers *list)
{
    char text[sizeof "===="];
    pack(list, Z_FINISH);
    append_bytes(list->out, text, g_base64_encode_close(FALSE, text, &list->base64_state, &list->base64_saved));
}

void packed_numbers_destroy(struct packed_numbers *list)
{
    deflateEnd(&list->zlib);
    g_free(list);
}
