/* The input is a Go process's memory, from which its goroutines are listed and read. */
#include "managed/goroutines.h"
#include "tests/fuzz/wrapped_memory.h"

enum {
    MAX_READ = 64
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint8_t places[2];
    struct wrapped_memory rest;
    if (!split_input(data, size, places, sizeof places, &rest))
        return 0;
    struct go_runtime runtime = {places[0], places[1], 104, 112, 144, 152, 176};
    g_autoptr(GArray) all = goroutines_list(&runtime, &rest.memory, NULL);
    for (size_t i = 0; all && i < MIN(all->len, MAX_READ); i++) {
        struct goroutine goroutine;
        if (goroutine_read(&runtime, &rest.memory, g_array_index(all, uint64_t, i), &goroutine))
            g_assert(strnlen(goroutine.state, sizeof goroutine.state) < sizeof goroutine.state);
    }
    return 0;
}
