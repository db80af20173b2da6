#include "track/moved_code.h"

#include "bpf/arch/registers.h"
#include "proc/process_memory.h"

enum {
    COMPARED_BYTES = 1024,
    /* A copy may have, or have had, a debugger's breakpoints. */
    MAX_DIFFERENT_BYTES = COMPARED_BYTES / 16,
};

static bool equals_file(pid_t tid, uint64_t address, struct binary *binary, uint64_t bias)
{
    uint8_t in_file[COMPARED_BYTES], in_memory[COMPARED_BYTES];
    size_t size = binary_read(binary, address - bias, in_file, sizeof in_file), different = 0;
    struct process_memory process = process_memory_while_stopped(tid);
    if (!size || !memory_read(&process.memory, address, in_memory, size))
        return false;
    for (size_t i = 0; i < size; i++)
        different += in_file[i] != in_memory[i];
    return different * COMPARED_BYTES <= size * MAX_DIFFERENT_BYTES;
}

bool moved_code_is_of(pid_t tid, const struct proc_mapping *copy, struct binary *binary, uint64_t bias)
{
    uint64_t start, end;
    return binary_code_within(binary, copy->start - bias, copy->end - bias, &start, &end) &&
           equals_file(tid, start + bias, binary, bias);
}

static bool is_of_file(const struct proc_mapping *mapping)
{
    return mapping->inode && !mapping->is_shared && *mapping->path == '/';
}

/* Data follows code in every usual layout, whereas the code may have been the file's first mapping. */
const struct proc_mapping *moved_code_neighbour(const GArray *mappings, size_t index)
{
    const struct proc_mapping *copy = &g_array_index(mappings, struct proc_mapping, index);
    for (size_t i = index + 1; i < mappings->len; i++) {
        const struct proc_mapping *next = &g_array_index(mappings, struct proc_mapping, i);
        if (is_of_file(next) && next->inode != copy->inode)
            return next;
        if (!next->is_executable || i > index + 2)
            break;
    }
    return NULL;
}
