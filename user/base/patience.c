#include "base/patience.h"

#include "base/clock.h"

#define STUCK_NS (500 * NS_PER_MS)

static _Atomic enum patience level;
static _Atomic uint64_t lowered_ns;

void patience_lower(enum patience patience)
{
    if (patience <= level)
        return;
    lowered_ns = clock_now_ns();
    level = patience;
}

enum patience patience_now(void)
{
    return level;
}

bool patience_is_stuck(uint64_t progress_ns)
{
    uint64_t since_ns = lowered_ns;
    return clock_now_ns() > (progress_ns > since_ns ? progress_ns : since_ns) + STUCK_NS;
}
