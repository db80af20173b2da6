/*
 * The kernel runs most probed instructions by a single step, which costs ten times the probe. From Linux 6.18 on a
 * program may do the instruction itself instead. What to do is in the cookie, which is the uprobe's own: a site's
 * index can be given to another instruction while an old link still fires.
 */
#pragma once

#include <linux/types.h>

enum emulation_kind {
    EMULATE_NOTHING,
    EMULATE_SKIP,
    EMULATE_RETURN,
    EMULATE_ASSIGN, /* to = base + (index << shift) + displacement */
};

/* A cookie's high half. If `kind` is EMULATE_NOTHING, that half is a rank instead: see COOKIE_RANK. */
union emulation {
    __u32 bits;
    struct {
        __s32 displacement : 8;
        __u32 to : 5, base : 5, index : 5; /* enum cpu_register; REGISTER_COUNT for none */
        __u32 shift : 2, is_narrow : 1, length : 4, kind : 2;
    };
};
