/* How call frame information writes its addresses: a DW_EH_PE constant gives a format and a base. */
#pragma once

#include <elfutils/libdw.h>

#include "base/cursor.h"

enum {
    CFI_ENCODING_BASE = 0x70
};

/* Without its base. A format of variable size fails the cursor. */
uint64_t cfi_read_number(struct cursor *cursor, uint8_t encoding);

/* That of the entries which belong to this CIE. */
uint8_t cfi_address_encoding(const Dwarf_CIE *cie);
