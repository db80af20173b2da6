/* A command that snag has started. */
#pragma once

#include "engine/internal.h"

/* Lets it run, the first time. */
bool launch_release(struct engine *engine, GError **error);

/* Whether its dynamic loader has yet to bring in the libraries that it starts with. */
bool launch_is_loading(const struct engine *engine);

/* A thread is held in the dynamic loader. */
void launch_note_gate(struct engine *engine, pid_t pid);

/* It could not be held there, so the command may be running by now. */
void launch_miss_gate(struct engine *engine, pid_t pid);

bool launch_has_ended(const struct launch *launch);

/* Kills it if its own code has not begun. */
void launch_abort(struct engine *engine);
void launch_destroy(struct launch *launch);
