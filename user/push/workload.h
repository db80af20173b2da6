/* What the path of a cgroup says about the processes in it, by the names that systemd and container runtimes give. */
#pragma once

/* Each is NULL if the path does not say. They are the path's own bytes, not yet made safe. */
struct workload {
    char *unit; /* the innermost service or scope; in a container, only one inside it */
    char *container_id;
    char *pod_uid;
    char *service; /* the unit without its instance and ending, if it is a service */
};

struct workload workload_of_cgroup(const char *path);
void workload_deinit(struct workload *workload);
#define auto_workload __attribute__((cleanup(workload_deinit))) struct workload
