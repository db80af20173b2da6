/* An output that is cut by time into files, each of which is whole on its own. rotated_names.h names them. */
#pragma once

#include "output/output.h"

/* `keep` also counts the files that earlier runs with the same path have left, and removes those first. */
struct event_sink *rotation_open(const struct output_options *options, GError **error);

/* A new string that names the files that such a sink has written and kept. */
char *rotation_names(const struct event_sink *sink);
