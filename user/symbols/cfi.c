/* Call frame information: libdw gives the rows, but not which function a row belongs to. */
#include <dwarf.h>

#include "base/log.h"
#include "symbols/binary_parts.h"
#include "symbols/cfi_check.h"
#include "symbols/cfi_encoding.h"
#include "symbols/debug_info.h"
#include "symbols/ranges.h"
#include "symbols/sections.h"
#include "symbols/symbol_table.h"

struct eh_frame {
    Elf_Data *data;
    uint64_t address;
    uint64_t text_address;
};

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
        *frame = (struct eh_frame){.address = cfi_read_number(&cursor, encoding)};
        if ((encoding & CFI_ENCODING_BASE) == DW_EH_PE_pcrel)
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
    uint64_t start = cfi_read_number(&cursor, encoding);
    uint64_t size = cfi_read_number(&cursor, encoding);
    uint64_t text_base = (encoding & CFI_ENCODING_BASE) == DW_EH_PE_textrel ? frame->text_address : 0;
    if ((encoding & CFI_ENCODING_BASE) == DW_EH_PE_pcrel)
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
            encoding = cfi_address_encoding(&cie.cie);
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

static void *refuse(const struct binary *binary, const char *section)
{
    log_warning("ignoring %s of %s: it is damaged", section, binary->path);
    return NULL;
}

/* Which index libdw takes depends on the order of the sections, so all are checked. */
static bool indexes_are_sound(struct binary *binary, struct cfi_check *check, uint64_t frame_address)
{
    GElf_Phdr segment;
    if (binary_program_header(binary, PT_GNU_EH_FRAME, &segment)) {
        const Elf_Data *data = binary_data_from(binary, segment.p_vaddr, segment.p_filesz, ELF_T_BYTE);
        if (data && !cfi_check_index(check, cursor_over(data->d_buf, data->d_size), segment.p_vaddr - frame_address))
            return false;
    }
    GElf_Shdr header;
    Elf_Scn *section = NULL;
    while ((section = section_named_after(binary->elf, section, ".eh_frame_hdr", &header))) {
        if (!cfi_check_index(check, section_bytes(section), header.sh_addr - frame_address))
            return false;
    }
    return true;
}

static void *load_eh_frame(struct binary *binary)
{
    struct eh_frame frame;
    if (!find_eh_frame(binary, &frame))
        return NULL;
    auto_ptr(cfi_check) check = cfi_check_create(binary->header.e_ident, frame.data, true);
    bool is_sound = cfi_check_entries(check) && indexes_are_sound(binary, check, frame.address);
    return is_sound ? dwarf_getcfi_elf(binary->elf) : refuse(binary, ".eh_frame");
}

static void eh_frame_destroy(void *cfi)
{
    dwarf_cfi_end(cfi);
}

static void *load_debug_frame(struct binary *binary)
{
    Elf *elf = debug_info_elf(binary);
    if (!elf || !has_debug_section(elf, "frame") || !binary_dwarf(binary))
        return NULL;
    /* By now libdw has unpacked it. */
    GElf_Shdr header;
    Elf_Scn *section = section_named(elf, ".debug_frame", &header) ?: section_named(elf, ".zdebug_frame", &header);
    Elf_Data *data = elf_getdata(section, NULL);
    if (!data || !data->d_buf)
        return NULL;
    auto_ptr(cfi_check) check = cfi_check_create(binary->header.e_ident, data, false);
    return cfi_check_entries(check) ? dwarf_getcfi(binary_dwarf(binary)) : refuse(binary, ".debug_frame");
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
