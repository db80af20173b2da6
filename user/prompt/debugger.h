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

    GQueue hits;             /* struct hit: those not shown yet */
    GHashTable *held;        /* the ids of the threads whose stops were shown, which `continue` resumes */
    GHashTable *pending;     /* id -> probe, of this session's breakpoints that have never resolved */
    pid_t tid;               /* the selected thread, or 0 */
    uint32_t frame;          /* and its selected frame */
    GHashTable *log_formats; /* id -> the format of a dprintf */
    GPtrArray *displays;     /* expressions, numbered from 1; NULL for one that was ended */
    bool is_visiting;        /* the selected thread is stopped only for `thread apply` */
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

/* A new array of uint64_t, from a list with blanks or commas. */
GArray *debugger_parse_numbers(const char *text, const char *what, uint64_t max, GError **error);

/* These move `*text` past that word, or past a format such as "/x", and the blanks after it. */
bool debugger_take_word(const char **text, const char *word);
bool debugger_take_format(const char **text, char *letter, GError **error);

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

/* For expressions: the selected frame, or while no thread is stopped the process. */
bool debugger_scope(struct debugger *debugger, struct rpc_evaluate *scope, struct arena *arena, GError **error);

/* control.c */

/* From now on a crash stops its thread, if snag can arrange that. */
void debugger_catch_crashes(struct debugger *debugger);

typedef bool debug_line_runner(struct debugger *debugger, const char *line, GError **error);

/* Runs a line in each of a list of threads, or in all, with the thread suspended meanwhile. */
bool debugger_visit_threads(struct debugger *debugger, const char *tids, debug_line_runner *run, const char *line,
                            GError **error);

debug_action debug_continue, debug_suspend, debug_resume, debug_stepi, debug_step, debug_next, debug_until,
    debug_finish, debug_detach, debug_quit;

/* inspect.c */

debug_action debug_backtrace, debug_frame, debug_up, debug_down, debug_list, debug_thread, debug_info_frame,
    debug_info_threads, debug_info_contexts, debug_info_modules, debug_info_args, debug_info_locals,
    debug_info_registers;

/* The first of that name in the selected process. */
const struct rpc_function *debugger_find_function(struct debugger *debugger, const char *name, struct arena *arena,
                                                  GError **error);

/* data.c and examine.c */

debug_action debug_print, debug_display, debug_undisplay, debug_ptype, debug_whatis, debug_set, debug_examine,
    debug_disassemble;

/* probes.c */

debug_action debug_break, debug_tbreak, debug_watch, debug_rwatch, debug_dprintf, debug_enable, debug_disable,
    debug_condition, debug_ignore, debug_delete, debug_info_breakpoints, debug_profile_start, debug_profile_stop;
void debugger_warn_of_pending(const struct debugger *debugger);

/* input.c: runs the commands that come from `fd`, until the debugger leaves. False if a script had a failure. */
bool debugger_read_commands(struct debugger *debugger, int fd);

/* Runs a line, and tells of a failure. */
bool debugger_run_line(struct debugger *debugger, const char *line);
