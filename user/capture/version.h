/* What the encoder and the reader of captures agree on, beyond schemas/capture.fbs. */
#pragma once

enum {
    CAPTURE_VERSION = 1,
    CAPTURE_LARGEST_RECORD = 64 << 20,
    CAPTURE_DEEPEST_STACK = 1 << 16,
};
