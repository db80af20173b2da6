/* Reading HotSpot 8 to 25 by the tables that it keeps for debuggers. Its memory is untrusted, and changes meanwhile. */
#pragma once

#include "base/cleanup.h"
#include "base/error.h"
#include "symbols/source.h"
#include "unwind/unwind.h"

/* The addresses of gHotSpotVMStructs and its kin. */
typedef uint64_t hotspot_symbol_finder(void *user, const char *name);

/* Borrows the memory. STATUS_UNAVAILABLE: it has not got that far yet. `salt` is the process's, for identities. */
struct hotspot *hotspot_open(const struct memory *memory, hotspot_symbol_finder *find, void *user, uint64_t salt,
                             GError **error);
void hotspot_close(struct hotspot *vm);
DEFINE_AUTO(hotspot, hotspot_close)

/* What it has read may have been replaced by now, and is checked before its next use. */
void hotspot_note_time(struct hotspot *vm, uint64_t now_ns);

/* Whether an address is in the code cache, and the part of that which has it. */
bool hotspot_find_heap(struct hotspot *vm, uint64_t address, uint64_t *start, uint64_t *end);

/* As struct stepper says. It leaves in the frame what the next two need. */
bool hotspot_step(struct hotspot *vm, struct frame_step *step);

/* With the frame's `position`, this decides its names. 0 for a frame that cannot be confirmed. */
uint64_t hotspot_identity(struct hotspot *vm, const struct unwind_frame *frame);

/* Innermost first, and valid until the next call. `is_java` is false for a stub. */
const struct source_frame *hotspot_describe(struct hotspot *vm, const struct unwind_frame *frame, size_t *count,
                                            bool *is_java);
