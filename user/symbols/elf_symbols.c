#include "symbols/elf_symbols.h"

#include "symbols/binary_parts.h"
#include "symbols/sections.h"

enum {
    VERSION_HIDDEN = 0x8000,
    MAX_HASH_CHAIN = 1 << 16,
};

struct table {
    Elf *elf;
    struct cursor entries, names, versions;
    bool has_sections;
};

static bool classify(const struct table *table, const Elf64_Sym *entry, struct elf_symbol *found)
{
    GElf_Shdr section = {.sh_flags = SHF_ALLOC};
    bool is_common = entry->st_shndx == SHN_COMMON;
    if (entry->st_shndx == SHN_UNDEF || entry->st_shndx == SHN_ABS)
        return false;
    if (table->has_sections && entry->st_shndx < SHN_LORESERVE &&
        (!gelf_getshdr(elf_getscn(table->elf, entry->st_shndx), &section) || !(section.sh_flags & SHF_ALLOC)))
        return false;
    unsigned binding = ELF64_ST_BIND(entry->st_info), visibility = ELF64_ST_VISIBILITY(entry->st_other);
    found->section_end = section.sh_addr + section.sh_size;
    found->symbol = (struct symbol){
        .address = is_common ? 0 : entry->st_value,
        .size = entry->st_size,
        .kind = SYMBOL_DATA,
        .is_weak = binding == STB_WEAK,
        .is_common = is_common,
        .is_exported = binding != STB_LOCAL && visibility != STV_HIDDEN && visibility != STV_INTERNAL,
    };
    switch (ELF64_ST_TYPE(entry->st_info)) {
    case STT_FUNC:
        found->symbol.kind = SYMBOL_FUNCTION;
        return true;
    case STT_GNU_IFUNC:
        found->symbol.kind = SYMBOL_IFUNC;
        return true;
    case STT_NOTYPE:
        found->is_label = (section.sh_flags & SHF_EXECINSTR) && entry->st_value - section.sh_addr < section.sh_size;
        if (found->is_label)
            found->symbol.kind = SYMBOL_FUNCTION;
        return found->is_label || binding != STB_LOCAL;
    case STT_OBJECT:
    case STT_COMMON:
        return true;
    default:
        return false;
    }
}

static bool walk_table(struct table table, const char *only_name, elf_symbol_visitor *visit, void *user)
{
    if (!table.names.left || table.names.at[table.names.left - 1])
        return true;
    size_t length = only_name ? strlen(only_name) : 0;
    for (const void *bytes; (bytes = cursor_take(&table.entries, sizeof(Elf64_Sym)));) {
        Elf64_Sym entry;
        memcpy(&entry, bytes, sizeof entry);
        bool is_hidden = cursor_u16(&table.versions) & VERSION_HIDDEN;
        const char *name = entry.st_name < table.names.left ? (const char *)table.names.at + entry.st_name : "";
        if (!*name || (only_name && (strncmp(name, only_name, length) != 0 || (name[length] && name[length] != '@'))))
            continue;
        struct elf_symbol found = {0};
        if (!classify(&table, &entry, &found))
            continue;
        const char *version = strchr(name, '@');
        found.symbol.name = name;
        found.is_old_version = is_hidden || (version && version[1] != '@');
        if (!visit(&found, user))
            return false;
    }
    return true;
}

static Elf_Scn *section_of_type(Elf *elf, uint32_t type, GElf_Shdr *header)
{
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, header) && header->sh_type == type)
            return section;
    return NULL;
}

static struct table table_of_type(Elf *elf, uint32_t type)
{
    struct table table = {.elf = elf, .has_sections = true};
    GElf_Shdr header;
    Elf_Scn *section = section_of_type(elf, type, &header);
    if (!section)
        return table;
    table.entries = section_bytes(section);
    table.names = section_bytes(elf_getscn(elf, header.sh_link));
    if (type == SHT_DYNSYM)
        table.versions = section_bytes(section_of_type(elf, SHT_GNU_versym, &header));
    return table;
}

void elf_symbols_walk(Elf *elf, const char *only_name, elf_symbol_visitor *visit, void *user)
{
    if (walk_table(table_of_type(elf, SHT_DYNSYM), only_name, visit, user))
        walk_table(table_of_type(elf, SHT_SYMTAB), only_name, visit, user);
}

static uint32_t word_at(struct binary *binary, uint64_t address, uint32_t otherwise)
{
    uint32_t word;
    return binary_read(binary, address, &word, sizeof word) == sizeof word ? word : otherwise;
}

/* Only the hash table tells how many dynamic symbols there are. In GNU's, they end with the last bucket's chain. */
static uint64_t count_dynamic_symbols(struct binary *binary)
{
    uint64_t hash;
    if (binary_dynamic_value(binary, DT_HASH, &hash))
        return word_at(binary, hash + 4, 0);
    struct {
        uint32_t buckets, first_symbol, filter_words, filter_shift;
    } header;
    if (!binary_dynamic_value(binary, DT_GNU_HASH, &hash) ||
        binary_read(binary, hash, &header, sizeof header) != sizeof header)
        return 0;
    uint64_t buckets = hash + sizeof header + header.filter_words * 8ul, chains = buckets + header.buckets * 4ul;
    Elf_Data *data = binary_data_from(binary, buckets, chains - buckets, ELF_T_BYTE);
    uint64_t last = 0;
    for (struct cursor words = cursor_over(data ? data->d_buf : NULL, data ? data->d_size : 0); !words.failed;) {
        uint32_t first_of_chain = cursor_u32(&words);
        last = MAX(last, first_of_chain);
    }
    if (last < header.first_symbol)
        return 0;
    for (uint64_t end = last + MAX_HASH_CHAIN;
         last < end && !(word_at(binary, chains + (last - header.first_symbol) * 4, 1) & 1);)
        last++;
    return last + 1;
}

static struct cursor dynamic_bytes(struct binary *binary, int64_t tag, uint64_t size)
{
    uint64_t address;
    Elf_Data *data =
        binary_dynamic_value(binary, tag, &address) ? binary_data_from(binary, address, size, ELF_T_BYTE) : NULL;
    return data ? cursor_over(data->d_buf, data->d_size) : cursor_over(NULL, 0);
}

static void *load_dynamic_table(struct binary *binary)
{
    uint64_t count = count_dynamic_symbols(binary), names_size = 0;
    binary_dynamic_value(binary, DT_STRSZ, &names_size);
    struct table *table = g_new0(struct table, 1);
    table->entries = dynamic_bytes(binary, DT_SYMTAB, count * sizeof(Elf64_Sym));
    table->names = dynamic_bytes(binary, DT_STRTAB, names_size);
    table->versions = dynamic_bytes(binary, DT_VERSYM, count * sizeof(Elf64_Versym));
    return table;
}

void elf_symbols_walk_own(struct binary *binary, const char *only_name, elf_symbol_visitor *visit, void *user)
{
    static const char key;
    if (elf_nextscn(binary->elf, NULL))
        elf_symbols_walk(binary->elf, only_name, visit, user);
    else
        walk_table(*(struct table *)binary_cached(binary, &key, load_dynamic_table, g_free), only_name, visit, user);
}

bool elf_symbols_find_thread_local(Elf *elf, const char *name, struct symbol *found)
{
    bool is_found = false;
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; elf && (section = elf_nextscn(elf, section));) {
        bool is_table =
            gelf_getshdr(section, &header) && (header.sh_type == SHT_SYMTAB || header.sh_type == SHT_DYNSYM);
        Elf_Data *table = is_table ? elf_getdata(section, NULL) : NULL;
        GElf_Sym symbol;
        for (int i = 0; table && gelf_getsym(table, i, &symbol); i++) {
            if (GELF_ST_TYPE(symbol.st_info) != STT_TLS || symbol.st_shndx == SHN_UNDEF ||
                g_strcmp0(elf_strptr(elf, header.sh_link, symbol.st_name), name) != 0)
                continue;
            if (is_found && found->address != symbol.st_value)
                return false;
            is_found = true;
            *found = (struct symbol){name, symbol.st_value, symbol.st_size, .kind = SYMBOL_DATA};
        }
    }
    return is_found;
}
