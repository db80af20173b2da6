#include "proc/process_memory.h"

#include <fcntl.h>
#include <sys/uio.h>

#include "base/cleanup.h"
#include "proc/proc.h"

#define PAGE_IS_PRESENT (UINT64_C(1) << 63) /* in /proc/PID/pagemap */

/* The kernel copies page by page, and reports how far it came. */
static size_t read_process(const struct memory *memory, uint64_t address, void *buffer, size_t size)
{
    struct iovec local = {buffer, size}, remote = {(void *)(uintptr_t)address, size};
    ssize_t got = process_vm_readv(((const struct process_memory *)memory)->tid, &local, 1, &remote, 1, 0);
    return got < 0 ? 0 : got;
}

struct process_memory process_memory_of(pid_t tid)
{
    return (struct process_memory){.memory.read = read_process, .tid = tid};
}

static int open_thread_file(pid_t tid, const char *name, int mode)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", tid, name);
    return open(path, mode | O_CLOEXEC);
}

static bool is_present(int pagemap_fd, uint64_t address)
{
    uint64_t entry = 0;
    return pread(pagemap_fd, &entry, sizeof entry, (off_t)(address / getpagesize() * sizeof entry)) > 0 &&
           (entry & PAGE_IS_PRESENT);
}

/* /proc/PID/mem would also read a guard page, or a device's registers. */
static bool may_bring_in(pid_t tid, uint64_t address)
{
    g_autoptr(GArray) mappings = proc_read_mappings(tid, NULL);
    for (size_t i = 0; mappings && i < mappings->len; i++) {
        const struct proc_mapping *mapping = &g_array_index(mappings, struct proc_mapping, i);
        if (address < mapping->start || address >= mapping->end)
            continue;
        bool is_device = (g_str_has_prefix(mapping->path, "/dev/") && !g_str_has_prefix(mapping->path, "/dev/shm/") &&
                          !g_str_equal(mapping->path, "/dev/zero")) ||
                         g_str_has_prefix(mapping->path, "/sys/");
        return mapping->is_readable && !is_device && !(mapping->inode && proc_is_fuse(tid, mapping->device));
    }
    return false;
}

/* Unlike process_vm_readv(), /proc/PID/mem fails where userfaultfd would be asked. */
static bool bring_in(pid_t tid, uint64_t address)
{
    if (address < (uint64_t)getpagesize() || !may_bring_in(tid, address))
        return false;
    auto_fd fd = open_thread_file(tid, "mem", O_RDONLY);
    char byte;
    return pread(fd, &byte, 1, (off_t)address) == 1;
}

static size_t read_without_asking(const struct memory *memory, uint64_t address, void *buffer, size_t size)
{
    pid_t tid = ((const struct process_memory *)memory)->tid;
    auto_fd pagemap_fd = open_thread_file(tid, "pagemap", O_RDONLY);
    size_t safe = 0, page_size = getpagesize();
    while (safe < size && (is_present(pagemap_fd, address + safe) || bring_in(tid, address + safe)))
        safe += page_size - (address + safe) % page_size;
    return safe ? read_process(memory, address, buffer, MIN(safe, size)) : 0;
}

struct process_memory process_memory_while_stopped(pid_t tid)
{
    return (struct process_memory){.memory.read = read_without_asking, .tid = tid};
}
