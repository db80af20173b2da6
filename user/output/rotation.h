/* An output that is cut by time into files, each of which is whole on its own. */
#pragma once

#include "output/output.h"

/* For cpu.pb.gz, the files are cpu.TIME.0001.pb.gz and so on, where TIME is the start of the run in UTC. */
struct event_sink *rotation_open(const struct output_options *options, GError **error);

/* A new string that names the files that such a sink has written and kept. */
char *rotation_names(const struct event_sink *sink);
