/* For the fuzzers of the JIT readers: a listener that uses each object as the engine would. */
#pragma once

#include <stdlib.h>
#include <sys/mman.h>

#include "jit/files.h"

static void use_object(void *user G_GNUC_UNUSED, struct jit_object *object, uint64_t time_ns G_GNUC_UNUSED)
{
    uint64_t address = object->symbol_count ? object->symbols[0].address : 0;
    jit_object_function_at(object, address);
    jit_object_line_at(object, address);
    if (object->has_cfi && jit_object_binary(object))
        free(binary_cfi_row(jit_object_binary(object), address));
}

static void ignore_move(void *user G_GNUC_UNUSED, uint64_t from G_GNUC_UNUSED, uint64_t to G_GNUC_UNUSED,
                        uint64_t time_ns G_GNUC_UNUSED)
{
}

static void ignore_trouble(void *user G_GNUC_UNUSED, const char *what G_GNUC_UNUSED)
{
}

static const struct jit_listener LISTENER = {use_object, use_object, ignore_move, ignore_trouble, NULL, NULL};

/* Lets the file grow in two steps, with a look after each. */
static inline void feed_file(struct jit_reader *reader, int fd, const uint8_t *data, size_t size)
{
    if (write(fd, data, size / 2) < 0)
        abort();
    reader->poll(reader, 1, false);
    if (write(fd, data + size / 2, size - size / 2) < 0)
        abort();
    reader->poll(reader, 2, true);
    jit_reader_destroy(reader);
}
