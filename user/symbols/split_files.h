/* The DWARF of one unit that -gsplit-dwarf has left in a .dwo file, or that dwp has put into a package of them. */
#pragma once

#include <libelf.h>
#include <stdint.h>

/* A descriptor of a new .dwo file in memory that has the unit with this id; or -1 if `file` lacks that unit. */
int split_file_extract(Elf *file, uint64_t unit_id);
