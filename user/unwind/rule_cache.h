/* The rules of one binary. Each is worked out on first use, from CFI or else from the code, and kept with it. */
#pragma once

#include "base/memory.h"
#include "symbols/binary.h"
#include "unwind/rule.h"

enum code_origin {
    CODE_IN_FILE,
    CODE_GENERATED,
    CODE_WITH_FRAME_POINTERS, /* in a file too: see struct unwind_code */
};

struct rule_cache *rule_cache_of(struct binary *binary);

/* `pc` is the file's own address. The rule lasts until the next call. Generated code may get none. */
const struct rule *rule_cache_find(struct rule_cache *cache, uint64_t pc, bool is_return, enum code_origin origin);

/* The bytes of the binary, at its own addresses. */
const struct memory *rule_cache_code(const struct rule_cache *cache);
