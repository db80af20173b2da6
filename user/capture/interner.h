/* Gives ids to what the records of a capture refer to, and gathers the definitions that the next record must carry. */
#pragma once

#include "capture.fbs.h"
#include "events/event.h"

struct interner *interner_create(void);
void interner_destroy(struct interner *interner);

/* NULL gives 0. */
uint32_t interner_string(struct interner *interner, const char *string);
uint32_t interner_stack(struct interner *interner, const struct stack *stack);
uint32_t interner_thread(struct interner *interner, const struct event_thread *thread);

/* About how many bytes of definitions wait for the next record, and how many bytes of strings and threads it holds. */
size_t interner_pending_size(const struct interner *interner);
size_t interner_size(const struct interner *interner);

/* Valid until interner_clear_pending(). */
struct capture_definitions interner_pending(const struct interner *interner);
void interner_clear_pending(struct interner *interner);
