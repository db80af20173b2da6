#include "symbols/unit_sieve.h"

#include <dwarf.h>

#include "symbols/debug_info.h"
#include "symbols/dies.h"
#include "symbols/sections.h"

enum {
    OFFSET_SIZE = sizeof(uint32_t),
    OFFSETS_HEADER = 8, /* of a unit's part of .debug_str_offsets: its length, and two more fields that it counts */
};

struct unit_sieve {
    struct binary *binary;
    const char *word;
    struct cursor units, string_offsets;
    size_t string_bytes;
    uint8_t *starts; /* a bit for each offset in .debug_str at which a name with the word can begin */
};

static bool is_in_identifier(uint8_t letter)
{
    return g_ascii_isalnum(letter) || letter == '_';
}

/* The linker lets a string end another, so one can begin at any byte. */
static void mark_starts(struct unit_sieve *sieve, struct cursor strings)
{
    size_t length = strlen(sieve->word), marked = 0;
    const uint8_t *end = strings.at + strings.left;
    for (const uint8_t *at = strings.at; (at = memmem(at, end - at, sieve->word, length)); at++) {
        size_t last = at - strings.at, first = last;
        if (at + length < end && is_in_identifier(at[length]))
            continue;
        if (last && !is_in_identifier(at[-1])) {
            while (first > marked && strings.at[first - 1])
                first--;
            marked = last;
        }
        for (; first <= last; first++)
            sieve->starts[first / CHAR_BIT] |= 1 << first % CHAR_BIT;
    }
}

struct unit_sieve *unit_sieve_create(struct binary *binary, const char *word)
{
    struct unit_sieve *sieve = g_new0(struct unit_sieve, 1);
    Elf *elf = *word && binary_dwarf(binary) ? debug_info_elf(binary) : NULL;
    struct cursor strings = elf ? section_bytes_named(elf, ".debug_str") : (struct cursor){0};
    if (!strings.left)
        return sieve;
    *sieve = (struct unit_sieve){binary,
                                 word,
                                 section_bytes_named(elf, ".debug_info"),
                                 section_bytes_named(elf, ".debug_str_offsets"),
                                 strings.left,
                                 g_malloc0(strings.left / CHAR_BIT + 1)};
    mark_starts(sieve, strings);
    return sieve;
}

void unit_sieve_destroy(struct unit_sieve *sieve)
{
    g_free(sieve->starts);
    g_free(sieve);
}

/* As after link-time optimisation, or dwz. */
static bool may_refer_elsewhere(Dwarf_Die *root)
{
    size_t length;
    Dwarf_Abbrev *abbreviation;
    for (Dwarf_Off at = 0; (abbreviation = dwarf_getabbrev(root, at, &length)) != DWARF_END_ABBREV; at += length) {
        unsigned name, form;
        for (size_t i = 0; abbreviation && dwarf_getabbrevattr(abbreviation, i, &name, &form, NULL) == 0; i++) {
            if (form == DW_FORM_ref_addr || form == DW_FORM_ref_sig8 || form == DW_FORM_indirect ||
                form == DW_FORM_ref_sup4 || form == DW_FORM_strp_sup || form >= DW_FORM_GNU_addr_index)
                return true;
        }
        if (!abbreviation)
            return true;
    }
    return false;
}

static bool has_offset(const struct unit_sieve *sieve, const uint8_t *bytes, size_t size, size_t stride)
{
    unsigned found = 0;
    for (size_t i = 0; i + OFFSET_SIZE <= size; i += stride) {
        uint32_t offset;
        memcpy(&offset, bytes + i, OFFSET_SIZE);
        /* A branch here would be guessed wrongly half of the time. The bit behind the last is never set. */
        size_t bit = MIN(offset, sieve->string_bytes);
        found |= sieve->starts[bit / CHAR_BIT] >> bit % CHAR_BIT;
    }
    return found & 1;
}

/* DWARF 5 lets a unit name its strings by their place in a list of its own. */
static bool may_list_offset(const struct unit_sieve *sieve, Dwarf_Die *root)
{
    uint64_t base = die_number_or(root, DW_AT_str_offsets_base, 0);
    if (base < OFFSETS_HEADER || base > sieve->string_offsets.left)
        return sieve->string_offsets.left && dwarf_hasattr(root, DW_AT_str_offsets_base);
    uint32_t length;
    memcpy(&length, sieve->string_offsets.at + base - OFFSETS_HEADER, sizeof length);
    size_t size = MIN(length - (OFFSETS_HEADER - sizeof length), sieve->string_offsets.left - base);
    return has_offset(sieve, sieve->string_offsets.at + base, size, OFFSET_SIZE);
}

bool unit_sieve_passes(const struct unit_sieve *sieve, Dwarf_Die *root)
{
    Dwarf_Off start = dwarf_dieoffset(root) - dwarf_cuoffset(root), end;
    uint8_t offset_size, type;
    if (!sieve->starts || dwarf_cu_info(root->cu, NULL, &type, NULL, NULL, NULL, NULL, &offset_size) != 0 ||
        type != DW_UT_compile || offset_size != OFFSET_SIZE ||
        dwarf_nextcu(binary_dwarf(sieve->binary), start, &end, NULL, NULL, NULL, NULL) != 0 || end <= start ||
        end > sieve->units.left || may_refer_elsewhere(root) || may_list_offset(sieve, root))
        return true;
    const uint8_t *bytes = sieve->units.at + start;
    size_t size = end - start;
    if (has_offset(sieve, bytes, size, 1) || memmem(bytes, size, sieve->word, strlen(sieve->word)))
        return true;
    debug_info_let_go(sieve->binary, bytes, size);
    return false;
}
