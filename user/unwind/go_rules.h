/* Go's CFI knows neither where a stack begins, nor that some functions of its runtime move to another one. */
#pragma once

#include "base/memory.h"
#include "symbols/binary.h"
#include "unwind/rule.h"

/* False for any other place. */
bool go_rule(struct binary *binary, const struct memory *code, uint64_t pc, bool is_return, struct rule *rule);
