#include "kernel/counters.h"

static const struct {
    const char *what; /* NULL if "lost" says it all */
    bool is_loss;
} counter_meanings[COUNTER_COUNT] = {
    [COUNTER_RING_FULL] = {NULL, true},
    [COUNTER_TICKS_LOST] = {NULL, true},
    [COUNTER_NO_MEMORY] = {"events lost because the kernel had no memory for them", true},
    [COUNTER_CALLS_UNTRACKED] = {"returns lost because too many calls were open", true},
    [COUNTER_TAKEN_FOR_RETRIES] = {"calls lost because they looked like the retry of one that had faulted", true},
    [COUNTER_CONDITION_BAD_READ] = {.what = "expressions taken as false or 0: they read unreadable memory"},
    [COUNTER_CONDITION_DIVISION] = {.what = "expressions taken as false or 0: division by zero"},
    [COUNTER_CONDITION_UNAVAILABLE] = {.what = "expressions taken as false or 0: a value was unavailable"},
    [COUNTER_AMOUNT_UNAVAILABLE] = {.what =
                                        "calls left out of their totals: the value to add up could not be computed"},
    [COUNTER_CELLS_FULL] = {.what = "values that are in the totals but in no bucket: the histograms were full"},
    [COUNTER_TARGETS_FULL] = {.what = "children not followed: too many processes"},
    [COUNTER_HOLDS_MISSED] = {.what = "times a thread could not be stopped, and ran on"},
    [COUNTER_JIT_ARMED_LATE] = {.what = "times new JIT code ran on before its probes were armed"},
    [COUNTER_PYTHON_UNHELD] = {.what = "times snag was late for a Python module, whose calls py: probes may lack"},
    [COUNTER_CALLS_UNCOVERED] = {"calls whose ends were not awaited, because snag did not answer in time", true},
    [COUNTER_BLOCKS_FULL] = {"allocations left out because too many were in use; --heap=BYTES samples them", true},
    [COUNTER_BLOCKS_UNSEEN] = {.what = "allocations that may be missing, since their calls' ends were not seen"},
    [COUNTER_FOREIGN_SYSTEM_CALLS] = {.what = "32-bit system calls, which are not traced"},
    [COUNTER_NESTED_TRACEPOINTS] = {"tracepoints lost because they were hit amid another's probe", true},
    [COUNTER_DEBUGGER_GAPS] =
        {.what = "gaps in probing, in which calls were missed while a debugger was attached or a translator ran"},
    [COUNTER_TRAPS_COPIED] = {.what =
                                  "probed places that a target copied: counts are incomplete, as a copy has no probe"},
    [COUNTER_TRAPS_UNMENDED] = {.what =
                                    "copied traps that could not be taken out, and that kill a thread that meets one"},
    [COUNTER_COPIES_UNSEARCHED] = {.what =
                                       "times new executable memory ran before it had been searched for copied traps"},
    [COUNTER_FILES_REWRITTEN] = {.what = "times a probed file was rewritten in place, and lost its probes"},
};

uint64_t counter_value(const struct shared_state *shared, enum counter counter)
{
    return __atomic_load_n(&shared->counters[counter], __ATOMIC_RELAXED);
}

void counter_add_one(struct shared_state *shared, enum counter counter)
{
    __atomic_add_fetch(&shared->counters[counter], 1, __ATOMIC_RELAXED);
}

bool counters_show_gaps(const struct shared_state *shared)
{
    return counter_value(shared, COUNTER_RING_FULL) || counter_value(shared, COUNTER_DEBUGGER_GAPS);
}

void counters_collect(const struct shared_state *shared, uint64_t seen[COUNTER_COUNT], struct tallies *tallies)
{
    for (int counter = 0; counter < COUNTER_COUNT; counter++) {
        /* That of the ticks can also fall, and the sum is right all the same. */
        uint64_t added = counter_value(shared, counter) - seen[counter];
        seen[counter] += added;
        if (counter_meanings[counter].is_loss)
            tally_lost(tallies, added);
        if (counter_meanings[counter].what)
            tally_trouble(tallies, counter_meanings[counter].what, added);
    }
}
