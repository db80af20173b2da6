/* A shadow stack is the CPU's own copy of each return address, which a probed call or a uretprobe would contradict. */
#pragma once

#include "probe/plan.h"

bool shadow_stack_is_on(pid_t pid);

/* Whether the binary is marked as fit for shadow stacks. A loader turns them on only if every file is. */
bool shadow_stacks_suit(struct binary *binary);

/*
 * Which probes may sit on a call in a binary. `is_on`: a target has a shadow stack now. `may_come`: the probes also
 * reach programs that have yet to start, and whose loader may give them one.
 */
enum call_sites shadow_stacks_judge(struct binary *binary, bool is_on, bool may_come);
