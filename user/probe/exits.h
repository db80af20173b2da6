/* Every instruction at which a call of a function ends: its returns, and its jumps into other functions. */
#pragma once

#include "probe/entries.h"

struct exit {
    struct instruction instruction;
    enum site_role role;
    bool after_follow;
    struct program guard;
    bool begins_anew; /* a jump to the entry of a namesake */
};

struct exits {
    GArray *items;       /* struct exit */
    GArray *spans;       /* struct span: all the code that was searched */
    const char *refusal; /* NULL, or why its exits cannot all be probed */
    uint64_t refused_at;
};

/* `namesakes` holds the addresses of the entries with this one's name, since a jump to one begins a new call. */
struct exits *exits_find(struct binary *binary, const struct entry *entry, GHashTable *namesakes, struct arena *arena);
void exits_destroy(struct exits *exits);
DEFINE_AUTO(exits, exits_destroy)

/* Whether its code has a return address and leaves it alone, unlike setjmp or vfork, so a uretprobe may replace it. */
bool exits_allow_uretprobe(struct binary *binary, const struct entry *entry, const struct exits *exits);
