/* From addresses to functions, files and lines, and back. */
#pragma once

#include "symbols/binary.h"

struct source_frame {
    const char *function; /* bare; for stripped code, the file and the start of its unwind range: "xz+0x4a10" */
    const char *file;     /* NULL if unknown */
    uint32_t line;
};

/*
 * What is at an address, innermost first: inlined functions, and last the real one. Never empty; remembered.
 * Without `use_dwarf` there is one frame, and no DWARF is read. For a return address, pass the address less one.
 */
const struct source_frame *source_frames_at(struct binary *binary, uint64_t address, bool use_dwarf, size_t *count);

/* The unit that covers an address, also where .debug_aranges is missing or incomplete. */
bool source_unit_at(struct binary *binary, uint64_t address, Dwarf_Die *unit);

/* The DW_TAG_subprogram that covers an address. */
bool source_function_at(struct binary *binary, uint64_t address, Dwarf_Die *function);

/* The bare name of a subprogram or an inlined copy, or NULL. */
const char *source_function_name(struct binary *binary, Dwarf_Die *function);

/* A file as a unit's line table names it, made absolute where the unit says where it was compiled. */
const char *source_path(struct binary *binary, Dwarf_Die *unit, const char *file);

/* A new array of Dwarf_Die: the blocks and inlined copies around an address, innermost first, then the subprogram. */
GArray *source_scopes_at(struct binary *binary, uint64_t address);

struct source_line {
    const char *file;
    uint32_t line;
    uint64_t start, end; /* the run of addresses around the one asked for that has this line */
    bool is_statement;   /* the address asked for begins a statement */
};

bool source_line_at(struct binary *binary, uint64_t address, struct source_line *found);

/*
 * A new array of uint64_t: where a line begins, once for each function or inlined copy that has it. `file` matches
 * whole trailing parts of a path. A line without code moves on to the next that has some, given in `actual_line`.
 */
GArray *source_line_addresses(struct binary *binary, const char *file, uint32_t line, uint32_t *actual_line);

/* Where the prologue of the function that starts at `entry` ends. */
bool source_prologue_end(struct binary *binary, uint64_t entry, uint64_t *address);

struct inlined_copy {
    const char *function; /* bare */
    uint64_t entry;
    Dwarf_Die die;          /* the DW_TAG_inlined_subroutine */
    uint64_t before_loop;   /* if the entry is a loop's head: the instruction to probe in its place; or 0 */
    bool has_begun_earlier; /* its start was moved out of it, so its parameters may have changed */
};

/* A new array of struct inlined_copy, for a bare name or a glob. Scans no DWARF whose strings cannot match. */
GArray *source_inlined_copies(struct binary *binary, const char *pattern);
