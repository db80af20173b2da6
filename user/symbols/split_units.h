/* With -gsplit-dwarf, a binary has only a skeleton of each unit: its addresses and lines. */
#pragma once

#include "symbols/binary.h"

/* The root of a unit's entries: that of its split part, which is loaded on first use, or else `unit` itself. */
Dwarf_Die split_unit_entries(struct binary *binary, Dwarf_Die *unit);
