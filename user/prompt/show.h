/* What snag debug prints, as text or as JSON lines. */
#pragma once

#include "prompt/debugger.h"

struct stop {
    const char *reason;
    uint64_t breakpoint_id; /* or 0 */
    const struct rpc_invocation *thread;
    const struct wire_value *arguments;
    size_t argument_count;
    const struct wire_value *cause; /* of a watch or a signal */
    size_t cause_count;
};

/* Text shows the source line too. The displays follow. */
void show_stop(struct debugger *debugger, const struct stop *stop);
void show_stack(struct debugger *debugger, const struct rpc_invocation *thread, size_t max_frames);
void show_frame(struct debugger *debugger, const struct rpc_invocation *thread, uint32_t index);

/* The lines of a frame's source up to `radius` away from its own. */
bool show_source(struct debugger *debugger, const struct rpc_frame *frame, unsigned radius, GError **error);

void show_value(struct debugger *debugger, const char *name, const struct wire_value *wire);

/* `text` may begin with a format, as in "/x flags". */
bool show_expression(struct debugger *debugger, struct rpc_evaluate scope, const char *text, struct arena *arena,
                     GError **error);

/* Those that have a value in this scope. */
void show_displays(struct debugger *debugger, struct rpc_evaluate scope);

void show_type(struct debugger *debugger, const struct rpc_describe_type_reply *type, bool has_members);
void show_logged(struct debugger *debugger, const struct rpc_breakpoint_logged *event);
void show_thread_heading(struct debugger *debugger, const struct rpc_invocation *thread);
void show_breakpoint(struct debugger *debugger, const struct rpc_breakpoint *breakpoint);
void show_thread(struct debugger *debugger, const struct rpc_invocation *thread);
void show_context(struct debugger *debugger, const struct rpc_context *context);
void show_module(struct debugger *debugger, pid_t pid, const struct rpc_module *module);
void show_end(struct debugger *debugger, const struct rpc_targets_ended *end);
void show_profile(struct debugger *debugger, const char *path, uint64_t samples);
void show_summary(struct debugger *debugger, uint64_t lost);

/* A line for people, which JSON leaves out. */
void show_note(struct debugger *debugger, const char *format, ...) G_GNUC_PRINTF(2, 3);
