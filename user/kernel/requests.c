#include "kernel/requests.h"

#include "kernel/ring.h"

struct requests {
    struct ring ring;
    struct hold_table *holds;
    enum waited_for whom;
    bool is_serving;
};

struct requests *requests_open(struct kernel *kernel, enum waited_for whom, GError **error)
{
    static const char *const maps[WAITED_FOR_COUNT] = {
        [WAITED_FOR_ENGINE] = "gate_requests",
        [WAITED_FOR_WATCHDOG] = "watchdog_requests",
        [WAITED_FOR_MENDER] = "mender_requests",
    };
    const char *map = maps[whom];
    g_autofree struct requests *requests = g_new(struct requests, 1);
    *requests = (struct requests){.holds = &kernel_state(kernel)->holds, .whom = whom};
    if (!ring_init(&requests->ring, kernel_map(kernel, map), kernel_map_capacity(kernel, map), CPU_PAGE_SIZE, error))
        return NULL;
    return g_steal_pointer(&requests);
}

void requests_close(struct requests *requests)
{
    ring_deinit(&requests->ring);
    g_free(requests);
}

int requests_fd(const struct requests *requests)
{
    return requests->ring.fd;
}

const struct request *requests_peek(struct requests *requests)
{
    size_t size;
    return requests->is_serving ? NULL : ring_peek(&requests->ring, &size);
}

static void end_wait(struct requests *requests, const struct request *request)
{
    if (request->ticket && !hold_swap(requests->holds, request->ticket, 0))
        hold_swap(requests->holds, request->ticket | HOLD_CLAIMED, 0);
    ring_consume(&requests->ring);
}

static void invite_waits(struct requests *requests)
{
    __atomic_store_n(&requests->holds->is_unresponsive[requests->whom], false, __ATOMIC_RELEASE);
}

void requests_answer(struct requests *requests, const struct request *request)
{
    end_wait(requests, request);
    invite_waits(requests);
}

void requests_serve(struct requests *requests, void (*serve)(void *user, const struct request *request), void *user)
{
    /* A thread that asks again as soon as it is answered must not keep the caller here. */
    uint64_t end = __atomic_load_n(requests->ring.producer, __ATOMIC_ACQUIRE);
    size_t size;
    const struct request *request;
    requests->is_serving = true;
    while ((request = ring_peek(&requests->ring, &size)) && requests->ring.position < end) {
        if (serve)
            serve(user, request);
        end_wait(requests, request);
    }
    requests->is_serving = false;
    invite_waits(requests);
}
