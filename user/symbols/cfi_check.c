#include "symbols/cfi_check.h"

#include <dwarf.h>

#include "symbols/cfi_encoding.h"

enum {
    MAX_REGISTER = 255,
    MAX_REMEMBERED = 256,
    PRIMARY_OPCODE = 0xc0, /* the other bits are an operand */
    INDEX_VERSION = 1,
    INDEX_ENCODING = DW_EH_PE_datarel | DW_EH_PE_sdata4,
};

struct cfi_check {
    const unsigned char *identity;
    Elf_Data *data;
    bool is_eh_frame;
    uint8_t *checked;  /* a bit for each offset at which a sound entry starts */
    int64_t work_left; /* in bytes; only entries that overlap can use it up */
};

/* r: a register that gets a rule; n: a LEB128 number; b: a block; a: an address; a digit: that many bytes. */
static const char *const operands_of[PRIMARY_OPCODE >> 2] = {
    [DW_CFA_nop] = "",
    [DW_CFA_set_loc] = "a",
    [DW_CFA_advance_loc1] = "1",
    [DW_CFA_advance_loc2] = "2",
    [DW_CFA_advance_loc4] = "4",
    [DW_CFA_offset_extended] = "rn",
    [DW_CFA_restore_extended] = "r",
    [DW_CFA_undefined] = "r",
    [DW_CFA_same_value] = "r",
    [DW_CFA_register] = "rn",
    [DW_CFA_remember_state] = "",
    [DW_CFA_restore_state] = "",
    [DW_CFA_def_cfa] = "nn",
    [DW_CFA_def_cfa_register] = "n",
    [DW_CFA_def_cfa_offset] = "n",
    [DW_CFA_def_cfa_expression] = "b",
    [DW_CFA_expression] = "rb",
    [DW_CFA_offset_extended_sf] = "rn",
    [DW_CFA_def_cfa_sf] = "nn",
    [DW_CFA_def_cfa_offset_sf] = "n",
    [DW_CFA_val_offset] = "rn",
    [DW_CFA_val_offset_sf] = "rn",
    [DW_CFA_val_expression] = "rb",
    [DW_CFA_GNU_args_size] = "n",
    [DW_CFA_GNU_negative_offset_extended] = "rn",
};

struct cfi_check *cfi_check_create(const unsigned char *identity, Elf_Data *data, bool is_eh_frame)
{
    struct cfi_check *check = g_new(struct cfi_check, 1);
    *check = (struct cfi_check){identity, data, is_eh_frame, g_malloc0(data->d_size / 8 + 1), (int64_t)data->d_size};
    return check;
}

void cfi_check_destroy(struct cfi_check *check)
{
    g_free(check->checked);
    g_free(check);
}

static void take_operand(struct cursor *program, char kind, uint8_t encoding)
{
    if (kind == 'a') {
        cfi_read_number(program, encoding);
    } else if (g_ascii_isdigit(kind)) {
        cursor_take(program, kind - '0');
    } else {
        uint64_t number = cursor_uleb(program);
        program->failed |= kind == 'r' && number > MAX_REGISTER;
        if (kind == 'b')
            cursor_take(program, number);
    }
}

static bool program_is_sound(struct cursor program, uint8_t encoding)
{
    int remembered = 0;
    while (program.left && !program.failed) {
        uint8_t opcode = cursor_u8(&program);
        const char *operands = (opcode & PRIMARY_OPCODE) == DW_CFA_offset ? "n"
                               : opcode & PRIMARY_OPCODE                  ? ""
                               : opcode < G_N_ELEMENTS(operands_of)       ? operands_of[opcode]
                                                                          : NULL;
        remembered += (opcode == DW_CFA_remember_state) - (opcode == DW_CFA_restore_state && remembered);
        if (!operands || remembered > MAX_REMEMBERED)
            return false;
        for (; *operands; operands++)
            take_operand(&program, *operands, encoding);
    }
    return !program.failed;
}

static bool is_checked(const struct cfi_check *check, uint64_t offset)
{
    return offset >= check->data->d_size || (check->checked[offset / 8] >> offset % 8 & 1);
}

static bool check_program(struct cfi_check *check, uint64_t offset, struct cursor program, uint8_t encoding)
{
    if (is_checked(check, offset))
        return true;
    check->checked[offset / 8] |= 1 << offset % 8;
    check->work_left -= (int64_t)program.left;
    return check->work_left >= 0 && program_is_sound(program, encoding);
}

/* What libdw cannot read, it does not run. `next` is left alone if not even the entry's length can be read. */
static bool check_entry(struct cfi_check *check, uint64_t offset, Dwarf_Off *next)
{
    Dwarf_CFI_Entry entry, common;
    Dwarf_Off after_common;
    if (dwarf_next_cfi(check->identity, check->data, check->is_eh_frame, offset, next, &entry) != 0 ||
        dwarf_cfi_cie_p(&entry) || entry.fde.CIE_pointer >= check->data->d_size ||
        dwarf_next_cfi(check->identity, check->data, check->is_eh_frame, entry.fde.CIE_pointer, &after_common,
                       &common) != 0 ||
        !dwarf_cfi_cie_p(&common))
        return true;
    const Dwarf_CIE *cie = &common.cie;
    uint8_t encoding = cfi_address_encoding(cie);
    struct cursor own = cursor_over(entry.fde.start, entry.fde.end - entry.fde.start);
    cfi_read_number(&own, encoding);
    cfi_read_number(&own, encoding);
    cursor_take(&own, *cie->augmentation == 'z' ? cursor_uleb(&own) : cie->fde_augmentation_data_size);
    struct cursor shared =
        cursor_over(cie->initial_instructions, cie->initial_instructions_end - cie->initial_instructions);
    return check_program(check, entry.fde.CIE_pointer, shared, encoding) && check_program(check, offset, own, encoding);
}

bool cfi_check_entries(struct cfi_check *check)
{
    for (Dwarf_Off offset = 0, next = 0; offset < check->data->d_size; offset = next) {
        if (!check_entry(check, offset, &next))
            return false;
        if (next <= offset)
            break;
    }
    return true;
}

bool cfi_check_index(struct cfi_check *check, struct cursor index, uint64_t distance)
{
    uint8_t version = cursor_u8(&index), section_encoding = cursor_u8(&index);
    uint8_t count_encoding = cursor_u8(&index), table_encoding = cursor_u8(&index);
    if (index.failed || version != INDEX_VERSION || count_encoding == DW_EH_PE_omit || table_encoding == DW_EH_PE_omit)
        return true;
    cfi_read_number(&index, section_encoding);
    uint64_t count = cfi_read_number(&index, count_encoding);
    if (index.failed || table_encoding != INDEX_ENCODING)
        return false;
    for (; count && !index.failed; count--) {
        cursor_u32(&index); /* the function's address */
        uint64_t offset = distance + (int32_t)cursor_u32(&index);
        if (!is_checked(check, offset) && !check_entry(check, offset, &(Dwarf_Off){0}))
            return false;
    }
    return true;
}
