#include "track/launch.h"

#include <fcntl.h>
#include <glib-unix.h>
#include <grp.h>
#include <poll.h>
#include <pwd.h>
#include <sys/pidfd.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/log.h"
#include "symbols/binary.h"
#include "track/tracking.h"

enum {
    EXIT_CANNOT_RUN = 127,
    EXIT_BY_SIGNAL = 128,
};

struct launch {
    char *name;
    pid_t pid;
    int pidfd, go_fd, report_fd;
    unsigned watch;
    bool is_held, is_released, has_ended, was_terminated;
    unsigned gates_left;
    int status;
};

struct launcher {
    struct launcher_setup setup;
    GMutex lock;           /* of `launch`, against launcher_terminate() */
    struct launch *launch; /* or NULL */
};

struct launcher *launcher_create(const struct launcher_setup *setup)
{
    struct launcher *launcher = g_new0(struct launcher, 1);
    launcher->setup = *setup;
    g_mutex_init(&launcher->lock);
    return launcher;
}

static void launch_destroy(struct launch *launch)
{
    g_clear_handle_id(&launch->watch, g_source_remove);
    fd_clear(&launch->pidfd);
    fd_clear(&launch->go_fd);
    fd_clear(&launch->report_fd);
    g_free(launch->name);
    g_free(launch);
}

static void replace_launch(struct launcher *launcher, struct launch *launch)
{
    LOCK_SCOPE(&launcher->lock);
    g_clear_pointer(&launcher->launch, launch_destroy);
    launcher->launch = launch;
}

/* Prepared before the fork, after which only system calls are safe. */
struct identity {
    uid_t uid;
    gid_t gid;
    gid_t groups[256];
    int group_count;
    GStrv environment;
};

static bool look_up_user(const char *name, struct identity *identity, GError **error)
{
    guint64 number;
    const struct passwd *user =
        g_ascii_string_to_unsigned(name, 10, 0, G_MAXUINT32, &number, NULL) ? getpwuid(number) : getpwnam(name);
    if (!user)
        return fail(error, STATUS_NOT_FOUND, "no such user: %s", name);
    identity->uid = user->pw_uid;
    identity->gid = user->pw_gid;
    identity->group_count = G_N_ELEMENTS(identity->groups);
    if (getgrouplist(user->pw_name, user->pw_gid, identity->groups, &identity->group_count) < 0)
        return fail(error, STATUS_RESOURCE_EXHAUSTED, "user %s is in too many groups", name);
    identity->environment = g_environ_setenv(g_get_environ(), "HOME", user->pw_dir, TRUE);
    identity->environment = g_environ_setenv(identity->environment, "USER", user->pw_name, TRUE);
    identity->environment = g_environ_setenv(identity->environment, "LOGNAME", user->pw_name, TRUE);
    return true;
}

static bool prepare_child(const struct launch_request *request, const struct identity *identity, rlim_t file_limit)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = file_limit;
    for (int fd = 0; request->stdio && fd <= STDERR_FILENO; fd++) {
        if (dup2(request->stdio[fd], fd) < 0)
            return false;
    }
    return !setrlimit(RLIMIT_NOFILE, &files) && (!request->own_session || setsid() >= 0) &&
           (!request->user || (!setgroups(identity->group_count, identity->groups) && !setgid(identity->gid) &&
                               !setuid(identity->uid))) &&
           (!request->directory || !chdir(request->directory));
}

static G_NORETURN void run_child(const struct launch_request *request, const struct identity *identity,
                                 rlim_t file_limit, int go_fd, int report_fd)
{
    char go;
    if (read(go_fd, &go, 1) != 1)
        _exit(EXIT_CANNOT_RUN);
    if (prepare_child(request, identity, file_limit))
        execvpe(request->argv[0], request->argv, identity->environment ? identity->environment : environ);
    int number = errno;
    _exit(write(report_fd, &number, sizeof(number)) < 0 ? EXIT_FAILURE : EXIT_CANNOT_RUN);
}

/* Waiting any sooner would take ptrace stops away from the tracer thread. */
static void reap_if_ended(struct launch *launch, bool wait)
{
    struct pollfd ended = {.fd = launch->pidfd, .events = POLLIN};
    int status;
    if (launch->has_ended || TEMP_FAILURE_RETRY(poll(&ended, 1, wait ? -1 : 0)) != 1)
        return;
    launch->has_ended = true;
    if (TEMP_FAILURE_RETRY(waitpid(launch->pid, &status, 0)) == launch->pid)
        launch->status = WIFSIGNALED(status) ? EXIT_BY_SIGNAL + WTERMSIG(status) : WEXITSTATUS(status);
}

static void set_gates_left(struct launcher *launcher, unsigned count)
{
    launcher->launch->gates_left = count;
    if (launcher->setup.holds)
        launcher->setup.holds->loading_pid = count ? launcher->launch->pid : 0;
}

static gboolean on_ended(int fd G_GNUC_UNUSED, GIOCondition condition G_GNUC_UNUSED, void *user)
{
    struct launcher *launcher = user;
    launcher->launch->watch = 0;
    reap_if_ended(launcher->launch, false);
    launcher->setup.on_ended(launcher->setup.user);
    set_gates_left(launcher, 0);
    return G_SOURCE_REMOVE;
}

static bool spawn(struct launcher *launcher, const struct launch_request *request, GError **error)
{
    struct launch *launch = launcher->launch;
    struct identity identity = {0};
    if (request->user && !look_up_user(request->user, &identity, error))
        return false;
    g_auto(GStrv) environment G_GNUC_UNUSED = identity.environment;
    int go[2] = {-1, -1}, report[2] = {-1, -1};
    bool has_pipes = !pipe2(go, O_CLOEXEC) && !pipe2(report, O_CLOEXEC);
    auto_fd child_go = go[0];
    auto_fd child_report = report[1];
    launch->go_fd = go[1];
    launch->report_fd = report[0];
    pid_t pid = has_pipes ? fork() : -1;
    if (pid < 0)
        return fail_errno(error, "cannot start %s", launch->name);
    if (!pid) {
        close(launch->go_fd);
        tracer_restore_child_signal(launcher->setup.tracer);
        run_child(request, &identity, launcher->setup.file_limit, child_go, child_report);
    }
    launch->pid = pid;
    launch->pidfd = pidfd_open(pid, 0);
    return launch->pidfd >= 0 || fail_errno(error, "cannot watch %s", launch->name);
}

/* The pipe closes at the exec, or brings the reason why there was none. */
static bool check_exec(struct launch *launch, GError **error)
{
    int number;
    fd_clear(&launch->go_fd);
    bool has_failed = TEMP_FAILURE_RETRY(read(launch->report_fd, &number, sizeof(number))) == sizeof(number);
    fd_clear(&launch->report_fd);
    if (!has_failed)
        return true;
    errno = number;
    return fail_errno(error, "cannot run %s", launch->name);
}

static bool hold_at_exec(struct launcher *launcher, GError **error)
{
    struct launch *launch = launcher->launch;
    g_autoptr(GError) refusal = NULL;
    launch->is_held = tracer_hold_at_exec(launcher->setup.tracer, launch->pid, launch->go_fd, &refusal);
    if (launch->is_held || refusal->code != STATUS_PERMISSION_DENIED)
        return check_exec(launch, error) && (launch->is_held || fail(error, refusal->code, "%s", refusal->message));
    log_warning("%s; probes on %s are attached late", refusal->message, launch->name);
    return true;
}

/* Loaders tell debuggers before the first constructors run, and glibc's also before it maps the libraries. */
static unsigned gates_at_startup(const struct context *context)
{
    const struct tracked *process = tracked_of(context);
    for (size_t i = 0; i < process->mapped->len; i++) {
        const struct module *module = process->mapped->pdata[i];
        const char *loader = module->backing ? binary_interpreter(module->backing) : NULL;
        if (loader)
            return strstr(loader, "ld-musl") ? 1 : 2;
    }
    return 0;
}

bool launcher_is_running(const struct launcher *launcher)
{
    return launcher->launch && !launcher->launch->has_ended;
}

pid_t launcher_pid(const struct launcher *launcher)
{
    return launcher->launch ? launcher->launch->pid : 0;
}

void launcher_kill(struct launcher *launcher)
{
    if (!launcher_is_running(launcher) || !launcher->launch->pid)
        return;
    if (launcher->setup.holds)
        launcher->setup.holds->killed_pid = launcher->launch->pid;
    kill(launcher->launch->pid, SIGKILL);
}

void launcher_discard(struct launcher *launcher)
{
    struct launch *launch = launcher->launch;
    if (launch && !launch->is_released) {
        launcher_kill(launcher);
        if (launch->pidfd >= 0)
            reap_if_ended(launch, true);
    }
    replace_launch(launcher, NULL);
}

void launcher_destroy(struct launcher *launcher)
{
    launcher_discard(launcher);
    g_mutex_clear(&launcher->lock);
    g_free(launcher);
}

pid_t launcher_spawn(struct launcher *launcher, const struct launch_request *request, GError **error)
{
    if (launcher_is_running(launcher)) {
        error_set(error, STATUS_FAILED_PRECONDITION, "a launched command is running already");
        return 0;
    }
    struct launch *launch = g_new(struct launch, 1);
    *launch = (struct launch){.name = g_strdup(request->argv[0]), .pidfd = -1, .go_fd = -1, .report_fd = -1};
    replace_launch(launcher, launch);
    if (!spawn(launcher, request, error) || !hold_at_exec(launcher, error))
        launcher_discard(launcher);
    return launcher_pid(launcher);
}

void launcher_confirm(struct launcher *launcher, const struct context *context)
{
    struct launch *launch = launcher->launch;
    launch->gates_left = context ? gates_at_startup(context) : 0;
    launch->watch = g_unix_fd_add(launch->pidfd, G_IO_IN, on_ended, launcher);
}

bool launcher_release(struct launcher *launcher, bool is_gated, GError **error)
{
    struct launch *launch = launcher->launch;
    if (!launch || launch->is_released)
        return true;
    launch->is_released = true;
    set_gates_left(launcher, launch->is_held && is_gated ? launch->gates_left : 0);
    if (!launch->is_held)
        return (write(launch->go_fd, "", 1) == 1 || fail_errno(error, "cannot start %s", launch->name)) &&
               check_exec(launch, error);
    tracer_release(launcher->setup.tracer, launch->pid);
    return true;
}

bool launcher_is_loading(const struct launcher *launcher)
{
    return launcher->launch && launcher->launch->gates_left;
}

void launcher_note_gate(struct launcher *launcher, pid_t pid)
{
    if (launcher_is_loading(launcher) && launcher->launch->pid == pid)
        set_gates_left(launcher, launcher->launch->gates_left - 1);
}

void launcher_miss_gate(struct launcher *launcher, pid_t pid)
{
    if (launcher_is_loading(launcher) && launcher->launch->pid == pid)
        set_gates_left(launcher, 0);
}

bool launcher_status(struct launcher *launcher, bool wait, int *status)
{
    if (!launcher->launch)
        return false;
    reap_if_ended(launcher->launch, wait);
    *status = launcher->launch->status;
    return launcher->launch->has_ended;
}

bool launcher_terminate(struct launcher *launcher)
{
    LOCK_SCOPE(&launcher->lock);
    struct launch *launch = launcher->launch;
    if (!launch || launch->pidfd < 0)
        return false;
    bool is_running = poll(&(struct pollfd){.fd = launch->pidfd, .events = POLLIN}, 1, 0) == 0;
    if (is_running && !launch->was_terminated)
        launch->was_terminated = pidfd_send_signal(launch->pidfd, SIGTERM, NULL, 0) == 0;
    return launch->was_terminated;
}
