/* What the probe on a JIT's notifier copies, while the runtime waits and its object still exists. */
#pragma once

#include <linux/types.h>

enum {
    NOTICE_RING_BYTES = 16 << 20,
    NOTICE_MAX_FILE_BYTES = 4 << 20, /* a larger object is read from the process afterwards */
    MAX_NOTIFIERS = 1 << 14,
};

enum notice_action {
    NOTICE_REGISTER = 1,
    NOTICE_UNREGISTER = 2,
};

/* Followed by `file_size` bytes. The sizes of `head` and `entry` are those of the longest layout. */
struct notice_record {
    __u64 time_ns;
    __u32 notifier; /* the low half of the cookie, and the key under which `descriptors` has the address */
    __u32 action;
    __u64 head[7];
    __u64 entry_address;
    __u64 entry[6];
    __u64 file_size; /* 0 if the file was not copied */
};
