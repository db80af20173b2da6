#include "symbols/mapped_elf.h"

#include <gelf.h>
#include <glib.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static struct mapped_elf *volatile open_files;
static struct sigaction earlier_action;
static uintptr_t page_size;

/* libelf reads the headers before it tells where it has mapped them. */
static _Thread_local struct mapped_elf *volatile being_opened;

static struct mapped_elf *file_at(const char *address)
{
    for (struct mapped_elf *file = open_files; file; file = file->next)
        if ((uintptr_t)address - (uintptr_t)file->bytes < file->size)
            return file;
    return being_opened;
}

static void on_bus_error(int number, siginfo_t *info, void *context G_GNUC_UNUSED)
{
    char *page = (char *)info->si_addr - (uintptr_t)info->si_addr % page_size;
    struct mapped_elf *file = info->si_code == BUS_ADRERR ? file_at(page) : NULL;
    if (file) {
        size_t rest = file->bytes ? (size_t)(file->bytes + file->size - page) : page_size;
        file->was_truncated = true;
        if (mmap(page, rest, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED)
            return;
    }
    sigaction(number, &earlier_action, NULL);
    raise(number);
}

static void catch_bus_errors(void)
{
    if (page_size)
        return;
    page_size = sysconf(_SC_PAGESIZE);
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO}, &earlier_action);
}

static size_t tail_size(const struct mapped_elf *file)
{
    return MIN(file->size, sizeof file->tail);
}

struct mapped_elf *mapped_elf_open(int fd)
{
    catch_bus_errors();
    struct mapped_elf *file = g_new0(struct mapped_elf, 1);
    being_opened = file;
    file->elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
    if (gelf_getclass(file->elf) == ELFCLASS64)
        file->bytes = elf_rawfile(file->elf, &file->size);
    file->next = open_files;
    open_files = file;
    being_opened = NULL;
    if (!file->bytes || elf_cntl(file->elf, ELF_C_FDDONE) != 0) {
        mapped_elf_close(file);
        return NULL;
    }
    memcpy(file->head, file->bytes, MIN(file->size, sizeof file->head));
    memcpy(file->tail, file->bytes + file->size - tail_size(file), tail_size(file));
    return file;
}

void mapped_elf_let_go(const struct mapped_elf *file, const void *bytes, size_t size)
{
    size_t offset = file ? (uintptr_t)bytes - (uintptr_t)file->bytes : 0, before = file ? offset % page_size : 0;
    /* libelf reads a file into its heap where it cannot map it. */
    if (file && offset < file->size && size <= file->size - offset && (uintptr_t)file->bytes % page_size == 0)
        madvise((char *)bytes - before, before + size, MADV_DONTNEED);
}

bool mapped_elf_has_changed(const struct mapped_elf *file)
{
    return file && (memcmp(file->head, file->bytes, MIN(file->size, sizeof file->head)) != 0 ||
                    memcmp(file->tail, file->bytes + file->size - tail_size(file), tail_size(file)) != 0 ||
                    file->was_truncated);
}

void mapped_elf_close(struct mapped_elf *file)
{
    if (!file)
        return;
    elf_end(file->elf);
    struct mapped_elf *volatile *link = &open_files;
    while (*link != file)
        link = &(*link)->next;
    *link = file->next;
    g_free(file);
}
