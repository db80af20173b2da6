/* What the encoder and the reader of captures agree on, beyond schemas/capture.fbs. */
#pragma once

enum {
    CAPTURE_FIRST_VERSION = 1,
    CAPTURE_VERSION = 2, /* has Calls, which an older reader would skip */
    CAPTURE_LARGEST_RECORD = 64 << 20,
    CAPTURE_DEEPEST_STACK = 1 << 16,
};
