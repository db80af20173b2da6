/* The installations in files: who has each one attached, who maps its file, and which go when nobody does. */
#pragma once

#include "attach/site_uprobes.h"

/* Borrows all three. */
struct probed_files *probed_files_create(struct installations *installations, struct uprobe_set *uprobes,
                                         struct copy_guard *guard);
void probed_files_destroy(struct probed_files *files);

/* The probe's installation in that binary, or NULL. */
struct installation *probed_files_find(const struct probed_files *files, const struct probe *probe,
                                       const struct binary *binary);

/* The same for an earlier binary of that file, if only its time has changed. Any other of that file is retired. */
struct installation *probed_files_find_touched(struct probed_files *files, const struct probe *probe,
                                               struct binary *binary);

/* Takes over the plan. Unless the installation `is_lasting`, it is retired some time after its last user has gone. */
struct installation *probed_files_install(struct probed_files *files, struct probe *probe, struct plan *plan,
                                          const char *module_name, bool is_lasting, GError **error);

/* `pid` 0: for every process. `is_new` tells whether that took new uprobes. */
bool probed_files_attach(struct probed_files *files, const struct installation *installation, pid_t pid, bool *is_new,
                         GError **error);

/* A context maps the file, and is borrowed until it leaves: that binary, or with NULL all of them. */
void probed_files_join(struct probed_files *files, const struct installation *installation,
                       const struct context *context);
void probed_files_leave(struct probed_files *files, const struct context *context, struct binary *binary);

/* Attaches the ends that it wants now, everywhere, before the old ones go. On a failure, some old ones stay. */
bool probed_files_renew_ends(struct probed_files *files, const struct installation *installation);

/* Does nothing to one that is retired already. */
void probed_files_retire(struct probed_files *files, const struct installation *installation);

void probed_files_detach_process(struct probed_files *files, pid_t pid);

/* Its installations are left to the probe. */
void probed_files_detach_probe(struct probed_files *files, const struct probe *probe);

/* Retires those without users whose files have been deleted, and so cannot come back. */
void probed_files_drop_deleted(struct probed_files *files);
