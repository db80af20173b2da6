/* Sections that are compressed with zstd, which libelf unpacks only from version 0.189 on. */
#pragma once

#include <glib.h>
#include <libelf.h>

/*
 * Makes them read as plain ones. Their bytes are added to `buffers`, which must outlast the ELF file's use. The caller
 * has checked sections_fit_unpacked(). A damaged section stays as it is.
 */
void zstd_sections_unpack(Elf *elf, GPtrArray *buffers);
