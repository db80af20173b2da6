/* The Debug Adapter Protocol, for editors: one session of a debug service, in this process or behind a socket. */
#pragma once

#include "base/error.h"

/* Speaks on stdin and stdout until the editor disconnects or leaves, or until SIGINT or SIGTERM. */
bool dap_serve(GError **error);
