#include "symbols/binary_parts.h"

#include <elfutils/libdwelf.h>
#include <limits.h>
#include <sys/stat.h>

#include "arch/machine.h"
#include "bpf/arch/registers.h"
#include "symbols/linking.h"
#include "symbols/root.h"
#include "symbols/sections.h"

enum {
    MAX_OBJECT_MIB = 1024, /* of what is copied whole: objects from memory, and relocatable files */
    MAX_DYNAMIC_ENTRIES = 4096,
};

struct attachment {
    const void *key;
    void *value;
    GDestroyNotify destroy;
};

static struct binary *binary_create(int fd, const char *path)
{
    elf_version(EV_CURRENT);
    struct binary *binary = g_new0(struct binary, 1);
    g_atomic_ref_count_init(&binary->references);
    binary->fd = fd;
    binary->path = g_strdup(path);
    binary->segments = g_array_new(false, false, sizeof(GElf_Phdr));
    binary->attachments = g_array_new(false, false, sizeof(struct attachment));
    return binary;
}

static bool check_header(struct binary *binary, GError **error)
{
    const GElf_Ehdr *header = &binary->header;
    if (elf_kind(binary->elf) != ELF_K_ELF || !gelf_getehdr(binary->elf, &binary->header))
        return fail(error, STATUS_INVALID_ARGUMENT, "%s is not an ELF file; name a compiled program or library",
                    binary->path);
    if (header->e_ident[EI_CLASS] != ELFCLASS64)
        return fail(error, STATUS_UNIMPLEMENTED, "%s is 32-bit code; snag needs a 64-bit build", binary->path);
    if (header->e_machine != machine_number || header->e_ident[EI_DATA] != ELFDATA2LSB)
        return fail(error, STATUS_UNIMPLEMENTED, "%s is for another CPU (%s); snag needs a build for %s", binary->path,
                    dwelf_elf_e_machine_string(header->e_machine) ?: "unknown",
                    dwelf_elf_e_machine_string(machine_number));
    return true;
}

static void read_segments(struct binary *binary)
{
    GElf_Phdr segment;
    for (int i = 0; binary->header.e_type != ET_REL && gelf_getphdr(binary->elf, i, &segment); i++)
        if (segment.p_type == PT_LOAD)
            g_array_append_val(binary->segments, segment);
    if (binary->segments->len)
        return;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(binary->elf, section));) {
        GElf_Shdr header;
        if (!gelf_getshdr(section, &header) || !(header.sh_flags & SHF_ALLOC) || header.sh_type == SHT_NOBITS)
            continue;
        segment = (GElf_Phdr){.p_vaddr = header.sh_addr, .p_offset = header.sh_offset, .p_filesz = header.sh_size};
        /* Code goes first, as sections that were never given an address all lie at 0. */
        g_array_insert_val(binary->segments, header.sh_flags & SHF_EXECINSTR ? 0 : binary->segments->len, segment);
    }
}

static bool check_object_size(const struct binary *binary, uint64_t size, GError **error)
{
    return size <= (uint64_t)MAX_OBJECT_MIB << 20 ||
           fail(error, STATUS_RESOURCE_EXHAUSTED, "%s is an object of more than %d MiB", binary->path, MAX_OBJECT_MIB);
}

/* Gives the binary a copy of `bytes` in place of whatever it read from before. */
static bool copy_object(struct binary *binary, const void *bytes, size_t size, GError **error)
{
    if (!check_object_size(binary, size, error))
        return false;
    binary->image = g_memdup2(bytes, size);
    elf_end(binary->elf);
    binary->elf = NULL;
    if (size >= sizeof(Elf64_Ehdr)) {
        link_object(binary->image, size);
        binary->elf = elf_memory(binary->image, size);
    }
    return check_header(binary, error);
}

static struct binary *binary_finish(struct binary *binary)
{
    binary->build_id = build_id_of(binary->elf);
    read_segments(binary);
    return binary;
}

struct binary *binary_open(int fd, const char *path, int root_fd, GError **error)
{
    auto_ptr(binary) binary = binary_create(fd, path);
    binary->elf = elf_begin(fd, ELF_C_READ, NULL);
    if (!check_header(binary, error))
        return NULL;
    struct stat status = {0};
    fstat(fd, &status);
    const char *table = sections_oversized_table(binary->elf, status.st_size);
    if (table) {
        error_set(error, STATUS_RESOURCE_EXHAUSTED, "%s has a table of more than %d GiB, in section %s", path,
                  SECTIONS_MAX_TABLE_GIB, table);
        return NULL;
    }
    if (binary->header.e_type == ET_REL) {
        if (!check_object_size(binary, status.st_size, error))
            return NULL;
        size_t size = 0;
        const char *bytes = elf_rawfile(binary->elf, &size);
        if (!copy_object(binary, bytes, bytes ? size : 0, error))
            return NULL;
    }
    binary->root = root_acquire(root_fd);
    return binary_finish(g_steal_pointer(&binary));
}

struct binary *binary_open_member(int fd, uint64_t start, uint64_t size, const char *path, int root_fd, GError **error)
{
    auto_ptr(binary) binary = binary_create(fd, path);
    if (!check_object_size(binary, size, error))
        return NULL;
    binary->start = start;
    binary->image = g_malloc(size);
    if (size >= sizeof(Elf64_Ehdr) && pread(fd, binary->image, size, (off_t)start) == (ssize_t)size)
        binary->elf = elf_memory(binary->image, size);
    if (!check_header(binary, error))
        return NULL;
    binary->root = root_acquire(root_fd);
    return binary_finish(g_steal_pointer(&binary));
}

struct binary *binary_from_memory(const void *bytes, size_t size, const char *name, GError **error)
{
    auto_ptr(binary) binary = binary_create(-1, name);
    return copy_object(binary, bytes, size, error) ? binary_finish(g_steal_pointer(&binary)) : NULL;
}

struct binary *binary_ref(struct binary *binary)
{
    g_atomic_ref_count_inc(&binary->references);
    return binary;
}

void binary_unref(struct binary *binary)
{
    if (!binary || !g_atomic_ref_count_dec(&binary->references))
        return;
    /* The newest first, since a cache is attached after those that it was made from. */
    for (size_t i = binary->attachments->len; i--;) {
        struct attachment *attachment = &g_array_index(binary->attachments, struct attachment, i);
        if (attachment->destroy && attachment->value)
            attachment->destroy(attachment->value);
    }
    g_array_unref(binary->attachments);
    g_array_unref(binary->segments);
    elf_end(binary->elf);
    fd_clear(&binary->fd);
    root_release(binary->root);
    g_free(binary->image);
    g_free(binary->build_id);
    g_free(binary->path);
    g_free(binary);
}

bool binary_is_unshared(const struct binary *binary)
{
    gatomicrefcount references = g_atomic_int_get(&binary->references);
    return g_atomic_ref_count_compare(&references, 1);
}

int binary_fd(const struct binary *binary)
{
    return binary->fd;
}

const char *binary_path(const struct binary *binary)
{
    return binary->path;
}

const char *binary_name(const struct binary *binary)
{
    const char *slash = strrchr(binary->path, '/');
    return slash ? slash + 1 : binary->path;
}

const char *binary_build_id(const struct binary *binary)
{
    return binary->build_id;
}

uint64_t binary_entry(const struct binary *binary)
{
    return binary->header.e_entry;
}

Elf *binary_elf(struct binary *binary)
{
    return binary->elf;
}

bool binary_program_header(const struct binary *binary, uint32_t type, GElf_Phdr *found)
{
    for (int i = 0; gelf_getphdr(binary->elf, i, found); i++)
        if (found->p_type == type)
            return true;
    return false;
}

static bool find_dynamic_value(struct binary *binary, int64_t tag, unsigned skipped, uint64_t *value)
{
    GElf_Phdr dynamic;
    if (!binary_program_header(binary, PT_DYNAMIC, &dynamic))
        return false;
    size_t count = MIN(dynamic.p_filesz / sizeof(Elf64_Dyn), MAX_DYNAMIC_ENTRIES);
    g_autofree Elf64_Dyn *entries = g_new(Elf64_Dyn, count);
    count = binary_read(binary, dynamic.p_vaddr, entries, count * sizeof *entries) / sizeof *entries;
    for (size_t i = 0; i < count && entries[i].d_tag != DT_NULL; i++) {
        if (entries[i].d_tag == tag && !skipped--) {
            *value = entries[i].d_un.d_val;
            return true;
        }
    }
    return false;
}

bool binary_dynamic_value(struct binary *binary, int64_t tag, uint64_t *value)
{
    return find_dynamic_value(binary, tag, 0, value);
}

static char *read_path(struct binary *binary, uint64_t address)
{
    char text[PATH_MAX];
    size_t size = binary_read(binary, address, text, sizeof text);
    return memchr(text, 0, size) ? g_strdup(text) : NULL;
}

bool binary_needs_library(struct binary *binary, const char *glob)
{
    uint64_t strings, offset;
    if (!binary_dynamic_value(binary, DT_STRTAB, &strings))
        return false;
    for (unsigned i = 0; find_dynamic_value(binary, DT_NEEDED, i, &offset); i++) {
        g_autofree char *name = read_path(binary, strings + offset);
        if (name && g_pattern_match_simple(glob, name))
            return true;
    }
    return false;
}

static void *load_soname(struct binary *binary)
{
    uint64_t strings, offset;
    if (!binary_dynamic_value(binary, DT_SONAME, &offset) || !binary_dynamic_value(binary, DT_STRTAB, &strings))
        return NULL;
    return read_path(binary, strings + offset);
}

const char *binary_soname(struct binary *binary)
{
    static const char key;
    return binary_cached(binary, &key, load_soname, g_free);
}

static void *load_interpreter(struct binary *binary)
{
    GElf_Phdr segment;
    return binary_program_header(binary, PT_INTERP, &segment) ? read_path(binary, segment.p_vaddr) : NULL;
}

const char *binary_interpreter(struct binary *binary)
{
    static const char key;
    return binary_cached(binary, &key, load_interpreter, g_free);
}

bool binary_is_program(struct binary *binary)
{
    uint64_t flags;
    return binary->header.e_type == ET_EXEC || (binary_interpreter(binary) && !binary_soname(binary)) ||
           (binary_dynamic_value(binary, DT_FLAGS_1, &flags) && (flags & DF_1_PIE));
}

static void *find_go_section(struct binary *binary)
{
    GElf_Shdr header;
    return section_named(binary->elf, ".go.buildinfo", &header)
               ?: section_named(binary->elf, ".note.go.buildid", &header)
                      ?: section_named(binary->elf, ".gopclntab", &header);
}

bool binary_is_go(struct binary *binary)
{
    static const char key;
    return binary_cached(binary, &key, find_go_section, NULL);
}

bool binary_bias(const struct binary *binary, uint64_t start, uint64_t offset, uint64_t *bias)
{
    /* Segments can share a page of the file. The mapping is then of the executable one that begins in that page. */
    uint64_t page_size = sysconf(_SC_PAGESIZE);
    int best = -1;
    offset -= binary->start;
    for (size_t i = 0; i < binary->segments->len; i++) {
        const GElf_Phdr *segment = &g_array_index(binary->segments, GElf_Phdr, i);
        uint64_t first_page = segment->p_offset - segment->p_offset % page_size;
        int fit = (segment->p_flags & PF_X ? 2 : 0) + (offset == first_page);
        if (offset >= first_page && offset < segment->p_offset + segment->p_filesz && fit > best) {
            best = fit;
            *bias = start - (segment->p_vaddr - segment->p_offset + offset);
        }
    }
    return best >= 0;
}

bool binary_nth_bias(const struct binary *binary, unsigned index, uint64_t start, uint64_t offset, uint64_t *bias)
{
    offset -= binary->start;
    for (size_t i = 0; i < binary->segments->len; i++) {
        const GElf_Phdr *segment = &g_array_index(binary->segments, GElf_Phdr, i);
        *bias = start - (segment->p_vaddr - segment->p_offset + offset);
        if (offset + CPU_PAGE_SIZE > segment->p_offset && offset < segment->p_offset + segment->p_filesz && !index--)
            return true;
    }
    return false;
}

/* Gives the number of bytes from the address to its segment's end. */
static uint64_t locate(const struct binary *binary, uint64_t address, uint64_t *offset)
{
    for (size_t i = 0; i < binary->segments->len; i++) {
        const GElf_Phdr *segment = &g_array_index(binary->segments, GElf_Phdr, i);
        uint64_t distance = address - segment->p_vaddr;
        if (address >= segment->p_vaddr && distance < segment->p_filesz) {
            *offset = segment->p_offset + distance;
            return segment->p_filesz - distance;
        }
    }
    return 0;
}

bool binary_address_to_offset(const struct binary *binary, uint64_t address, uint64_t *offset)
{
    if (!locate(binary, address, offset))
        return false;
    *offset += binary->start;
    return true;
}

bool binary_code_within(const struct binary *binary, uint64_t from, uint64_t to, uint64_t *start, uint64_t *end)
{
    for (size_t i = 0; i < binary->segments->len; i++) {
        const GElf_Phdr *segment = &g_array_index(binary->segments, GElf_Phdr, i);
        *start = MAX(from, segment->p_vaddr);
        *end = MIN(to, segment->p_vaddr + segment->p_filesz);
        if ((segment->p_flags & PF_X) && *start < *end)
            return true;
    }
    return false;
}

size_t binary_read(struct binary *binary, uint64_t address, void *buffer, size_t size)
{
    uint64_t offset = 0, available = locate(binary, address, &offset);
    size = MIN(size, available);
    if (!size)
        return 0;
    if (!binary->image) {
        ssize_t count = pread(binary->fd, buffer, size, offset);
        return MAX(count, 0);
    }
    size_t image_size = 0;
    elf_rawfile(binary->elf, &image_size);
    if (offset >= image_size)
        return 0;
    size = MIN(size, image_size - offset);
    memcpy(buffer, (char *)binary->image + offset, size);
    return size;
}

Elf_Data *binary_data_from(struct binary *binary, uint64_t address, uint64_t limit, Elf_Type type)
{
    uint64_t offset = 0, available = locate(binary, address, &offset);
    return available && limit ? elf_getdata_rawchunk(binary->elf, offset, MIN(available, limit), type) : NULL;
}

static const struct attachment *find_attachment(const struct binary *binary, const void *key)
{
    for (size_t i = binary->attachments->len; i--;)
        if (g_array_index(binary->attachments, struct attachment, i).key == key)
            return &g_array_index(binary->attachments, struct attachment, i);
    return NULL;
}

void *binary_attachment(const struct binary *binary, const void *key)
{
    const struct attachment *attachment = find_attachment(binary, key);
    return attachment ? attachment->value : NULL;
}

void binary_attach(struct binary *binary, const void *key, void *attachment, GDestroyNotify destroy)
{
    g_array_append_vals(binary->attachments, &(struct attachment){key, attachment, destroy}, 1);
}

void *binary_cached(struct binary *binary, const void *key, void *(*load)(struct binary *), GDestroyNotify destroy)
{
    const struct attachment *attachment = find_attachment(binary, key);
    if (attachment)
        return attachment->value;
    void *value = load(binary);
    binary_attach(binary, key, value, destroy);
    return value;
}
