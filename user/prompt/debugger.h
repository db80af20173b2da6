/*
 * The state behind the prompt of snag debug, which knows the target only through a client of the service.
 *
 * Threads stop on their own and at any time, but stops are shown one by one: a hit waits in a queue, with its thread
 * stopped, until a command takes it. So a script sees the same stops however fast it runs.
 */
#pragma once

#include "output/file.h"
#include "service/client.h"

struct debugger {
    struct client *client;
    struct output_file *out;
    bool json;

    GQueue hits;         /* struct hit: those not shown yet */
    GHashTable *held;    /* the ids of the threads whose stops were shown, which `continue` resumes */
    GHashTable *pending; /* id -> probe, of this session's breakpoints that have never resolved */
    pid_t tid;           /* the selected thread, or 0 */
    uint32_t frame;      /* and its selected frame */
    uint64_t stop_count;
    uint64_t missed_stops; /* the service's count, as last heard */

    uint64_t awaited;                 /* the id of the suspend request, or of the step, that is under way */
    uint64_t stepping;                /* the invocation that takes that step */
    const struct rpc_packet *outcome; /* what ended it */
    struct arena outcome_arena;

    bool is_ready;    /* MakeReady was sent */
    bool interrupted; /* by Ctrl-C, and nothing has answered that yet */
    bool leaving;
    bool has_quit;  /* it leaves by a command, not by a signal */
    bool has_ended; /* the targets have */
    int exit_status;
};

/* `argument` is the rest of the line, without white space around it. Replies live in the arena. */
typedef bool debug_action(struct debugger *debugger, const char *argument, struct arena *arena, GError **error);

/* commands.c */

bool debugger_execute(struct debugger *debugger, const char *line, GError **error);

/* Whether an empty line at the prompt runs this one again. */
bool debugger_repeats(const char *line);

/* A new array of the words that may follow `before` and start with `prefix`. */
GPtrArray *debugger_complete(struct debugger *debugger, const char *before, const char *prefix);

/* arguments.c */

bool debugger_parse_number(const char *text, const char *what, uint64_t max, uint64_t *number, GError **error);

/* events.c */

void debugger_init(struct debugger *debugger, struct client *client, struct output_file *out, bool json);
void debugger_deinit(struct debugger *debugger);

/* Takes in the packets that have come. */
void debugger_catch_up(struct debugger *debugger);

/* Waits until `done` says so, or for Ctrl-C, or until there is nothing left to wait for. */
bool debugger_wait(struct debugger *debugger, bool (*done)(const struct debugger *debugger), GError **error);

/* Shows the oldest hit of this thread, or with 0 of any, and selects the thread. False if there is none. */
bool debugger_show_hit(struct debugger *debugger, pid_t tid);
bool debugger_has_hit(const struct debugger *debugger, uint64_t invocation_id);

/* Lets the threads go that wait at a breakpoint which is gone. */
void debugger_drop_hits(struct debugger *debugger, uint64_t breakpoint_id);

/* Takes note of a thread's stop, so that `continue` resumes it. */
void debugger_hold(struct debugger *debugger, const struct rpc_invocation *thread);
void debugger_select(struct debugger *debugger, const struct rpc_invocation *thread);

/* The selected thread, which must be stopped. */
const struct rpc_invocation *debugger_stopped_thread(struct debugger *debugger, struct arena *arena, GError **error);

/* control.c */

debug_action debug_continue, debug_suspend, debug_resume, debug_stepi, debug_step, debug_next, debug_until,
    debug_finish, debug_detach, debug_quit;

/* inspect.c */

debug_action debug_backtrace, debug_frame, debug_up, debug_down, debug_list, debug_thread, debug_print, debug_set,
    debug_info_threads, debug_info_contexts, debug_info_modules, debug_info_args, debug_info_locals,
    debug_info_registers;

/* probes.c */

debug_action debug_break, debug_tbreak, debug_delete, debug_info_breakpoints, debug_profile_start, debug_profile_stop;
void debugger_warn_of_pending(const struct debugger *debugger);

/* input.c: runs the commands that come from `fd`, until the debugger leaves. False if a script had a failure. */
bool debugger_read_commands(struct debugger *debugger, int fd);

/* Runs a line, and tells of a failure. */
bool debugger_run_line(struct debugger *debugger, const char *line);
