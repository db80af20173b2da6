#include "proc/process_memory.h"

#include <sys/uio.h>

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
