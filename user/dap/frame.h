/* The framing of the Debug Adapter Protocol: headers, an empty line, and as much JSON as Content-Length says. */
#pragma once

#include <jansson.h>

#include "base/error.h"

enum {
    DAP_MAX_HEADERS = 4 << 10,
    DAP_MAX_BODY = 4 << 20,
};

/*
 * Takes the first frame off `input`, and gives its object; or NULL, without an error, until a frame is whole.
 * After STATUS_INVALID_ARGUMENT the frame is gone and the next can be read. After any other failure none can.
 */
json_t *dap_frame_take(GString *input, GError **error);

void dap_frame_append(GString *output, const json_t *message);
