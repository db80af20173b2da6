#include "service/profiling.h"

#include <sys/mman.h>

#include "base/clock.h"
#include "output/output.h"

struct profile {
    const struct session *owner;
    int fd;
    char *path;
    struct event_sink *sink;
};

static void end_profile(struct service *service)
{
    struct profile *profile = g_steal_pointer(&service->profile);
    engine_stop_timer(service->engine);
    engine_set_sink(service->engine, NULL);
    engine_flush(service->engine);
    g_clear_pointer(&profile->sink, sink_destroy);
    fd_clear(&profile->fd);
    g_free(profile->path);
    g_free(profile);
}

static bool begin_profile(struct service *service, unsigned hertz, GError **error)
{
    struct profile *profile = service->profile;
    profile->fd = memfd_create("snag-profile", MFD_CLOEXEC);
    if (profile->fd < 0)
        return fail_errno(error, "cannot make room for the profile");
    profile->path = g_strdup_printf("/proc/self/fd/%d", profile->fd);
    profile->sink = output_open(&(struct output_options){.format = FORMAT_CAPTURE, .path = profile->path}, error);
    struct event start = {
        .kind = EVENT_START,
        .time_ns = clock_now_ns(),
        .start = {.wall_time_ns = g_get_real_time() * NS_PER_US,
                  .command_line = "snag serve",
                  .profile = PROFILE_CPU,
                  .period_ns = NS_PER_SECOND / hertz},
    };
    if (!profile->sink || !profile->sink->write(profile->sink, &start, error))
        return false;
    engine_set_sink(service->engine, profile->sink);
    return engine_start_timer(service->engine, hertz, error);
}

bool handle_start_profiling(struct call *call, GError **error)
{
    struct service *service = call->service;
    if (service->profile)
        return fail(error, STATUS_FAILED_PRECONDITION, "a profile is being taken already; stop it first");
    service->profile = g_new0(struct profile, 1);
    service->profile->owner = call->session;
    unsigned hertz = call->request.start_profiling->hertz;
    if (begin_profile(service, hertz ? hertz : DEFAULT_TIMER_HERTZ, error))
        return true;
    end_profile(service);
    return false;
}

static bool take_capture(struct call *call, GError **error)
{
    struct engine *engine = call->service->engine;
    struct profile *profile = call->service->profile;
    engine_stop_timer(engine);
    engine_flush(engine);
    struct event summary = {.kind = EVENT_SUMMARY, .time_ns = clock_now_ns(), .summary = *engine_summary(engine)};
    if (!profile->sink->write(profile->sink, &summary, error))
        return false;
    g_autofree char *bytes = NULL;
    size_t size;
    if (!g_file_get_contents(profile->path, &bytes, &size, NULL))
        return fail(error, STATUS_INTERNAL, "cannot read the profile back");
    struct rpc_stop_profiling_reply *reply = call_reply(call, RPC_REPLY_STOP_PROFILING_REPLY);
    reply->capture = arena_copy(&call->arena, bytes, size);
    reply->capture_count = size;
    reply->sample_count = summary.summary.events;
    return true;
}

bool handle_stop_profiling(struct call *call, GError **error)
{
    if (!call->service->profile)
        return fail(error, STATUS_FAILED_PRECONDITION, "no profile is being taken; start one first");
    bool taken = take_capture(call, error);
    end_profile(call->service);
    return taken;
}

void profiling_forget_session(struct service *service, const struct session *session)
{
    if (service->profile && service->profile->owner == session)
        end_profile(service);
}
