/* The reader of a JIT descriptor, in any of its layouts. It polls the list, and takes what a notifier's probe saw. */
#pragma once

#include "jit/entry_list.h"
#include "jit/reader.h"

/* The symbols by which a module offers a descriptor. */
struct jit_interface {
    const char *descriptor;
    const char *notifier; /* the function that is called after each change; NULL if there is none */
    bool holds_bytecode;
};

enum {
    JIT_INTERFACE_COUNT = 4
};
extern const struct jit_interface JIT_INTERFACES[JIT_INTERFACE_COUNT];

/* The memory is borrowed. */
struct jit_reader *jit_descriptor_create(const struct memory *memory, uint64_t address, bool holds_bytecode,
                                         const struct jit_listener *listener);

/* One call of the notifier. */
struct jit_notice {
    bool is_removal;
    uint64_t time_ns;
    uint64_t head[7]; /* the descriptor, as far as it could be read, and zeros */
    uint64_t entry_address;
    uint64_t entry[6]; /* the same for its entry */
    GBytes *file;      /* NULL if it could not be copied */
};

/* False if the notice was not enough, so that the list needs a poll. */
bool jit_descriptor_notify(struct jit_reader *reader, const struct jit_notice *notice);

/* Whether the last poll saw the list at rest. If not, it needs another even where there is a notifier. */
bool jit_descriptor_is_current(const struct jit_reader *reader);

/* Reports every object as removed, for a descriptor whose module is gone. */
void jit_descriptor_clear(struct jit_reader *reader, uint64_t time_ns);
