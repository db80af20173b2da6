/* Call frame information: libdw gives the rows, but not which function a row belongs to. */
#include <dwarf.h>

#include "symbols/binary_internal.h"
#include "symbols/debug_info.h"
#include "symbols/ranges.h"
#include "symbols/sections.h"
#include "symbols/symbol_table.h"

enum {
    ENCODING_FORMAT = 0x0f,
    ENCODING_BASE = 0x70,
};

struct eh_frame {
    Elf_Data *data;
    uint64_t address;
    uint64_t text_address;
};

static uint64_t read_number(struct cursor *cursor, uint8_t encoding)
{
    switch (encoding & ENCODING_FORMAT) {
    case DW_EH_PE_udata2:
        return cursor_u16(cursor);
    case DW_EH_PE_sdata2:
        return (int16_t)cursor_u16(cursor);
    case DW_EH_PE_udata4:
        return cursor_u32(cursor);
    case DW_EH_PE_sdata4:
        return (int32_t)cursor_u32(cursor);
    case DW_EH_PE_absptr:
    case DW_EH_PE_udata8:
    case DW_EH_PE_sdata8:
        return cursor_u64(cursor);
    default:
        cursor->failed = true;
        return 0;
    }
}

/* How the entries that belong to this CIE write their addresses. */
static uint8_t address_encoding(const Dwarf_CIE *cie)
{
    struct cursor data = cursor_over(cie->augmentation_data, cie->augmentation_data_size);
    for (const char *letter = cie->augmentation; *letter && cie->augmentation_data; letter++) {
        if (*letter == 'R')
            return cursor_u8(&data);
        if (*letter == 'L')
            cursor_u8(&data);
        if (*letter == 'P')
            read_number(&data, cursor_u8(&data));
    }
    return DW_EH_PE_absptr;
}

static bool find_eh_frame(struct binary *binary, struct eh_frame *frame)
{
    GElf_Shdr header;
    Elf_Scn *section = section_named(binary->elf, ".eh_frame", &header);
    GElf_Phdr index;
    if (section) {
        *frame = (struct eh_frame){.data = elf_rawdata(section, NULL), .address = header.sh_addr};
    } else if (binary_program_header(binary, PT_GNU_EH_FRAME, &index)) {
        uint8_t bytes[12];
        struct cursor cursor = cursor_over(bytes, binary_read(binary, index.p_vaddr, bytes, sizeof bytes));
        uint8_t encoding = cursor_u32(&cursor) >> 8;
        *frame = (struct eh_frame){.address = read_number(&cursor, encoding)};
        if ((encoding & ENCODING_BASE) == DW_EH_PE_pcrel)
            frame->address += index.p_vaddr + sizeof(uint32_t);
        frame->data = cursor.failed ? NULL : binary_data_from(binary, frame->address, UINT64_MAX, ELF_T_BYTE);
    } else {
        return false;
    }
    for (section = NULL; !frame->text_address && (section = elf_nextscn(binary->elf, section));)
        if (gelf_getshdr(section, &header) && (header.sh_flags & SHF_EXECINSTR))
            frame->text_address = header.sh_addr;
    return frame->data && frame->data->d_buf;
}

/* A range's value is what libdw leaves out of its addresses: it takes those that count from .text (LuaJIT) as whole. */
static void add_function(struct ranges *ranges, const struct eh_frame *frame, const Dwarf_FDE *entry, uint8_t encoding)
{
    struct cursor cursor = cursor_over(entry->start, entry->end - entry->start);
    uint64_t start = read_number(&cursor, encoding);
    uint64_t size = read_number(&cursor, encoding);
    uint64_t text_base = (encoding & ENCODING_BASE) == DW_EH_PE_textrel ? frame->text_address : 0;
    if ((encoding & ENCODING_BASE) == DW_EH_PE_pcrel)
        start += frame->address + (entry->start - (const uint8_t *)frame->data->d_buf);
    if (!cursor.failed)
        ranges_add(ranges, text_base + start, text_base + start + size, text_base);
}

static void *load_functions(struct binary *binary)
{
    struct ranges *ranges = g_new0(struct ranges, 1);
    struct eh_frame frame;
    if (!find_eh_frame(binary, &frame))
        return ranges;
    const unsigned char *identity = binary->header.e_ident;
    Dwarf_Off next, after_cie, known_cie = -1;
    uint8_t encoding = 0;
    Dwarf_CFI_Entry entry, cie;
    for (Dwarf_Off at = 0; dwarf_next_cfi(identity, frame.data, true, at, &next, &entry) == 0; at = next) {
        if (dwarf_cfi_cie_p(&entry))
            continue;
        if (entry.fde.CIE_pointer != known_cie) {
            if (entry.fde.CIE_pointer >= at ||
                dwarf_next_cfi(identity, frame.data, true, entry.fde.CIE_pointer, &after_cie, &cie) != 0 ||
                !dwarf_cfi_cie_p(&cie))
                continue;
            known_cie = entry.fde.CIE_pointer;
            encoding = address_encoding(&cie.cie);
        }
        add_function(ranges, &frame, &entry.fde, encoding);
    }
    ranges_sort(ranges);
    return ranges;
}

static void functions_destroy(void *ranges)
{
    ranges_deinit(ranges);
    g_free(ranges);
}

static const struct range *function_at(struct binary *binary, uint64_t address)
{
    static const char key;
    return ranges_find(binary_cached(binary, &key, load_functions, functions_destroy), address);
}

bool binary_unwind_range_at(struct binary *binary, uint64_t address, uint64_t *start, uint64_t *end)
{
    const struct range *range = function_at(binary, address);
    if (!range)
        return false;
    *start = range->start;
    *end = range->end;
    return true;
}

static void *load_eh_frame(struct binary *binary)
{
    return dwarf_getcfi_elf(binary->elf);
}

static void eh_frame_destroy(void *cfi)
{
    dwarf_cfi_end(cfi);
}

static void *load_debug_frame(struct binary *binary)
{
    Elf *elf = debug_info_elf(binary);
    return elf && has_debug_section(elf, "frame") ? dwarf_getcfi(binary_dwarf(binary)) : NULL;
}

static Dwarf_Frame *row_of(Dwarf_CFI *cfi, uint64_t address)
{
    Dwarf_Frame *row;
    return dwarf_cfi_addrframe(cfi, address, &row) == 0 ? row : NULL;
}

Dwarf_Frame *binary_cfi_row(struct binary *binary, uint64_t address)
{
    static const char eh_key, debug_key;
    const struct range *function = binary->image ? function_at(binary, address) : NULL;
    Dwarf_CFI *eh_frame = binary_cached(binary, &eh_key, load_eh_frame, eh_frame_destroy);
    Dwarf_Frame *row = row_of(eh_frame, address - (function ? function->value : 0));
    if (row)
        return row;
    Dwarf_CFI *debug_frame = binary_cached(binary, &debug_key, load_debug_frame, NULL);
    return debug_frame && binary_dwarf(binary) ? row_of(debug_frame, address) : NULL;
}
