/* What the parts of the adapter share. A thread's id in the protocol is its tid. */
#pragma once

#include <jansson.h>

#include "output/file.h"
#include "service/client.h"

/* Carries a launched command's stdout or stderr to the editor. */
struct relay {
    struct adapter *adapter;
    const char *category;
    int fd;
    unsigned watch;
    GString *rest; /* the start of a character whose end has not come yet */
};

struct adapter {
    struct output_file *out;
    int last_sequence;
    int first_line, first_column; /* 0 or 1, as the editor counts */

    struct client *client; /* NULL until launch or attach */
    struct engine *engine; /* with the service, NULL behind a socket */
    struct service *service;
    bool launched;
    struct relay relays[2];
    json_t *source_map; /* a folder in the debug information -> the same in the editor; or NULL */
    uint64_t entry_breakpoint;
    bool wants_fatal_signals; /* the editor's filter is on */
    bool has_asked_for_crashes;
    uint64_t fatal_breakpoint; /* or 0 */
    bool is_configured, leaving;
    bool continues_one_thread; /* the editor means one thread where it does not say so */
    struct endings *endings;

    GHashTable *breakpoints; /* a source's path, or a key for functions or data -> GPtrArray of struct dap_breakpoint */
    GHashTable *stopped;     /* invocation id -> struct stopped_thread */
    GHashTable *handles;     /* the id of a frame, or a variablesReference -> struct handle */
    int last_handle;
    uint64_t step_id; /* the same for all of this session's steps */
};

/* A thread whose stop the editor knows of. Its handles go when it runs again. */
struct stopped_thread {
    uint64_t invocation_id, context_id;
    const char *signal, *cause; /* what stopped it, as text; or NULL */
    struct arena arena;
};

struct dap_request {
    const json_t *arguments; /* may be NULL */
    json_t *body;            /* of the response; empty at first */
    struct arena arena;
};

typedef bool dap_handler(struct adapter *adapter, struct dap_request *request, GError **error);

/* messages.c */

/* Takes over the message. */
void dap_send(struct adapter *adapter, json_t *message);

/* Takes over the body, which may be NULL. */
void dap_send_event(struct adapter *adapter, const char *name, json_t *body);

/* A JSON string from any bytes; NULL for NULL. */
json_t *dap_text(const char *bytes);

/* A line that the user should notice. */
void dap_alert(struct adapter *adapter, const char *message);

/* NULL if it is absent, empty or no string. */
const char *dap_string(const json_t *object, const char *key);

/* 0 if it is absent or no whole number from 0 to INT_MAX. */
int dap_number(const json_t *object, const char *key);

/* The thread of the request's threadId, in the request's arena. */
const struct rpc_invocation *dap_find_thread(struct adapter *adapter, struct dap_request *request, GError **error);

/* A source's path as the editor knows it, or the other way round. Caller frees. */
char *dap_map_path(const struct adapter *adapter, const char *path, bool to_editor);

/* target.c */

dap_handler dap_launch, dap_attach;

/* Sends on what the launched command has written so far. */
void dap_drain_output(struct adapter *adapter);

/* Ends a launched command, and lets any other target go. */
void dap_close_target(struct adapter *adapter);

/* breakpoints.c */

dap_handler dap_set_breakpoints, dap_set_function_breakpoints, dap_set_data_breakpoints;
void dap_on_logged(struct adapter *adapter, const struct rpc_breakpoint_logged *event);
void dap_on_resolved(struct adapter *adapter, const struct rpc_breakpoint_resolved *event);

/* The `reason` of a stop at this breakpoint. */
const char *dap_breakpoint_reason(struct adapter *adapter, uint64_t id);

/* exceptions.c: signals, which the protocol calls exceptions */

dap_handler dap_set_exception_breakpoints, dap_exception_info;
json_t *dap_exception_filters(void);

/* Sets the breakpoint on crashes, and that on fatal signals if the filter is on. */
void dap_review_catch(struct adapter *adapter);

/* threads.c */

dap_handler dap_configuration_done, dap_threads, dap_continue, dap_pause, dap_next, dap_step_in, dap_step_out;
void dap_on_packet(struct adapter *adapter, const struct rpc_packet *packet);

/* variables.c */

dap_handler dap_stack_trace, dap_scopes, dap_variables, dap_set_variable, dap_evaluate, dap_data_breakpoint_info;
struct stopped_thread *dap_mark_stopped(struct adapter *adapter, const struct rpc_invocation *invocation);
void dap_mark_running(struct adapter *adapter, uint64_t invocation_id);
