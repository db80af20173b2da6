/*
 * The one interface to a source of JIT objects. A reader is told when to look, and reports what changed since it
 * last did. It knows nothing of processes: it reads a struct memory or a descriptor, both untrusted.
 */
#pragma once

#include "jit/object.h"

struct jit_listener {
    /* The object, which is borrowed, holds from that time on. 0 means from the start. */
    void (*added)(void *user, struct jit_object *object, uint64_t time_ns);
    /* Only descriptors remove. In a file, code lives until other code takes its place. */
    void (*removed)(void *user, struct jit_object *object, uint64_t time_ns);
    /* Only a jitdump moves code. */
    void (*moved)(void *user, uint64_t from, uint64_t to, uint64_t time_ns);
    /* Something was left out. `what` is a constant, and reads well after a count. */
    void (*trouble)(void *user, const char *what);
    void *user;
    /* For a perf map: the latest time at which it is known to have had no more bytes than these; or 0. May be NULL. */
    uint64_t (*last_within)(void *user, uint64_t size);
};

struct jit_reader {
    /*
     * Where the source gives no times, an addition dates from the look before, and a removal from this one.
     * `is_last`: nothing more will be written, or read.
     */
    void (*poll)(struct jit_reader *reader, uint64_t now_ns, bool is_last);
    void (*destroy)(struct jit_reader *reader);
};

static inline void jit_reader_destroy(struct jit_reader *reader)
{
    reader->destroy(reader);
}
DEFINE_AUTO(jit_reader, jit_reader_destroy)
