/* The TARGET of a command line, and an engine on it. */
#pragma once

#include "cli/command.h"
#include "engine/engine.h"

struct target {
    GArray *pids, *tids; /* pid_t; NULL if none were given */
    GPtrArray *cgroups;  /* the same */
    bool all;
    bool follow;
    uint64_t duration_ns;
    const char *user;
    char **command;   /* set from the operands by target_check() */
    const int *stdio; /* for that command, as in struct launch_request */
    bool own_session;
    bool hides_progress; /* the run has its own use for the terminal */
};

option_parser option_debug_folder; /* it has no destination, and holds for the whole run */

// clang-format off
#define DEBUG_DIR_OPTION {"debug-dir", 0, "DIR", option_debug_folder, NULL, "one more place for debug files"}
#define LIVE_TARGET_OPTIONS(target) \
    {"pid", 'p', "PID[,PID]", option_ids, &(target).pids, "live processes, with all their threads"}, \
    {"tid", 't', "TID[,TID]", option_ids, &(target).tids, "only these threads"}, \
    {"cgroup", 0, "PATH", option_strings, &(target).cgroups, "a cgroup v2 and all below it"}, \
    {"all", 'a', NULL, option_flag, &(target).all, "every process in this PID namespace and below"}, \
    {"follow", 'f', NULL, option_flag, &(target).follow, "also the children"}
#define TARGET_OPTIONS(target) \
    LIVE_TARGET_OPTIONS(target), \
    {"duration", 'd', "SECONDS", option_seconds, &(target).duration_ns, "stop after this long"}, \
    {"user", 0, "NAME", option_string, &(target).user, "run the launched command as this user"}, \
    DEBUG_DIR_OPTION
// clang-format on

void target_deinit(struct target *target);
#define auto_target __attribute__((cleanup(target_deinit))) struct target

bool target_is_given(const struct target *target, const struct operands *operands);

/* A usage error if there is no target, or there are some that exclude each other. */
bool target_check(struct target *target, const struct operands *operands, GError **error);

/* An engine with these targets added. `follow` and `wide` in the options come from the target. */
struct engine *target_open(const struct target *target, struct engine_options options, GError **error);
