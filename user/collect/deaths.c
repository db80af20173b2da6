#include "collect/deaths.h"

#include <signal.h>

#include "base/log.h"

struct deaths {
    struct collector collector;
    const struct hold_table *holds;
};

/* The other signals are how a program is asked to end. */
static bool is_violent(int signal)
{
    return signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE || signal == SIGABRT ||
           signal == SIGTRAP || signal == SIGSYS || signal == SIGKILL;
}

static void take(struct collector *collector, struct context *context, const struct record *record)
{
    int signal = (int)record->amount;
    if (is_violent(signal) && record->thread.pid != ((struct deaths *)collector)->holds->killed_pid)
        log_warning("%s (pid %u) died of SIG%s", context ? context->comm : "a target", record->thread.pid,
                    sigabbrev_np(signal));
}

static void destroy(struct collector *collector)
{
    g_free(collector);
}

struct collector *deaths_create(const struct collector_setup *setup)
{
    struct deaths *deaths = g_new(struct deaths, 1);
    *deaths =
        (struct deaths){{.record_kinds = 1U << RECORD_DEATH, .take = take, .destroy = destroy}, &setup->shared->holds};
    return &deaths->collector;
}
