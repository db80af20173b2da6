/* The probes of one step or suspend, which stop only the threads that it is for. */
#pragma once

#include "debug/thread_stop.h"

struct step_probes {
    struct probes *all; /* borrowed */
    struct context *context;
    struct probe_request request;
    GHashTable *probes;  /* address -> struct breakpoint */
    GHashTable *origins; /* the address of a probe -> the earlier one that it stands in for */
};

/* The request says which threads, and whom to tell. The context is borrowed for as long as probes are added. */
void step_probes_init(struct step_probes *probes, struct probes *all, struct context *context,
                      struct probe_request request);
void step_probes_deinit(struct step_probes *probes);
void step_probes_clear(struct step_probes *probes);
bool step_probes_are_full(const struct step_probes *probes);

/* A new set of the addresses that are watched. */
GHashTable *step_probes_covered(const struct step_probes *probes);

/* The instruction at an address. Fails where no uprobe can work: in generated code and the vDSO. */
bool step_probes_decode(const struct step_probes *probes, uint64_t address, struct instruction *instruction,
                        GError **error);

/* Stops the thread at an address; or, if no probe may sit there, at the first instruction after it that allows one. */
bool step_probes_watch(struct step_probes *probes, uint64_t address, GError **error);

/* The same for an address at which a thread stands, so that an instruction is known to start there. */
bool step_probes_watch_known(struct step_probes *probes, uint64_t address, GError **error);

bool step_probes_have(const struct step_probes *probes, uint64_t address);
void step_probes_remove(struct step_probes *probes, uint64_t address);

/* The address that was asked for, given the one at which the thread stopped. */
uint64_t step_probes_origin(const struct step_probes *probes, uint64_t address);

/* Whether the thread must stop before this instruction, to see where control goes. */
bool step_probes_must_observe(const struct step_probes *probes, const struct instruction *instruction,
                              bool enters_calls);

/* Watches every way out of a range of code. Calls are such ways only with `enters_calls`. */
bool step_probes_watch_exits(struct step_probes *probes, uint64_t start, uint64_t end, bool enters_calls,
                             GError **error);
