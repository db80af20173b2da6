/* Where a binary's debug information is, and what can be learnt about it short of loading the DWARF. */
#pragma once

#include "symbols/binary.h"

/* The separate debug file, or the binary itself if it has DWARF of its own. NULL if neither, or if it changed. */
Elf *debug_info_elf(struct binary *binary);

/* False only if no name in the DWARF contains this text. */
bool debug_info_may_mention(struct binary *binary, const char *text);

/* Says that these bytes of its DWARF will not be needed soon, so that they need not stay resident. */
void debug_info_let_go(struct binary *binary, const void *bytes, size_t size);

/* The small ELF file of symbols that is kept compressed in .gnu_debugdata (MiniDebugInfo), or NULL. */
Elf *debug_info_mini(struct binary *binary);
