/* What a plan tells the user beside its sites. */
#pragma once

#include "probe/plan.h"

void plan_refuse(struct plan *plan, const char *name, uint64_t address, const char *format, ...) G_GNUC_PRINTF(4, 5);

/* The same notice stands once. */
void plan_notice(struct plan *plan, const char *format, ...) G_GNUC_PRINTF(2, 3);
