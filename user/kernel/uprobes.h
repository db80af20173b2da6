/*
 * All the uprobes of a run. Their owners attach and detach them, but whether they are in the kernel at a given time is
 * a rule's to say: the rule can lift them and put them back, from any thread. Every function here takes the set's lock.
 */
#pragma once

#include "kernel/uprobe_links.h"

/* Runs under the set's lock. */
typedef bool uprobe_rule(void *user, const struct uprobes_request *request);

/* Borrows the programs. */
struct uprobe_set *uprobe_set_create(struct kernel *kernel);

/* Its uprobes must all have been detached. */
void uprobe_set_destroy(struct uprobe_set *set);

/* `rule` may be NULL, which allows all. */
void uprobe_set_follow_rule(struct uprobe_set *set, uprobe_rule *rule, void *user);

/* Lifts what the rule now forbids, and puts back what it allows again. */
void uprobe_set_review(struct uprobe_set *set);

/*
 * The kernel puts the traps of a file into whatever is written over it, so a file that is rewritten in place loses its
 * uprobes for good. The descriptor, which is the set's, is readable when that is due; or it is -1.
 */
int uprobe_set_rewrites_fd(const struct uprobe_set *set);
void uprobe_set_lift_rewritten(struct uprobe_set *set);

/* These three do for all the uprobes of a process what uprobe_links.h does for one request's. */
bool uprobe_set_lose_thread(struct uprobe_set *set, pid_t pid, pid_t tid, uint64_t time_ns);
bool uprobe_set_follow_threads(struct uprobe_set *set, pid_t pid);
void uprobe_set_free_children(struct uprobe_set *set, pid_t pid);

/* Copies the request. Fails with STATUS_NOT_FOUND if the process is gone. */
struct uprobes *uprobes_attach(struct uprobe_set *set, const struct uprobes_request *request, GError **error);

/* The same uprobes for another process; or NULL. */
struct uprobes *uprobes_attach_like(const struct uprobes *model, pid_t pid);

/* Whether their file has been written to since they were attached. */
bool uprobes_are_outdated(struct uprobes *uprobes);

void uprobes_detach(struct uprobes *uprobes);
