#include "kernel/uprobe_multi.h"

#include <bpf/bpf.h>
#include <link.h>
#include <sys/syscall.h>

#include "arch/emulation_trial.h"
#include "base/cleanup.h"
#include "kernel/closer.h"

struct link_attributes {
    uint32_t program_fd, target_fd, attach_type, link_flags;
    uint64_t path, offsets, semaphores, cookies;
    uint32_t count, flags, pid, path_fd;
};

int uprobe_multi_link(int program_fd, const struct uprobe_multi *probes)
{
    struct link_attributes attributes = {
        .program_fd = program_fd,
        .attach_type = UPROBE_MULTI_ATTACH_TYPE,
        .path = (uintptr_t)probes->path,
        .offsets = (uintptr_t)probes->offsets,
        .semaphores = (uintptr_t)probes->semaphores,
        .cookies = (uintptr_t)probes->cookies,
        .count = probes->count,
        .flags = probes->at_return,
        .pid = probes->pid,
    };
    return (int)syscall(SYS_bpf, BPF_LINK_CREATE, &attributes, sizeof(attributes));
}

static bool is_refused_with(int program_fd, pid_t pid, int expected)
{
    const uint64_t offset = 0;
    struct uprobe_multi on_a_directory = {.path = "/", .offsets = &offset, .count = 1, .pid = pid};
    auto_fd link = uprobe_multi_link(program_fd, &on_a_directory);
    return link < 0 && errno == expected;
}

static int load_program(const struct bpf_insn *instructions, size_t count)
{
    struct bpf_prog_load_opts options = {.sz = sizeof(options),
                                         .expected_attach_type = (enum bpf_attach_type)UPROBE_MULTI_ATTACH_TYPE};
    return bpf_prog_load(BPF_PROG_TYPE_KPROBE, NULL, "GPL", instructions, count, &options);
}

int uprobe_multi_load_empty_program(void)
{
    const struct bpf_insn return_zero[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K}, {.code = BPF_JMP | BPF_EXIT}};
    return load_program(return_zero, G_N_ELEMENTS(return_zero));
}

/* The program itself is the first object. */
static int find_trial_offset(struct dl_phdr_info *object, size_t size G_GNUC_UNUSED, void *offset)
{
    uint64_t address = (uintptr_t)emulation_trial.instruction - object->dlpi_addr;
    for (const Elf64_Phdr *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
        if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_filesz)
            *(uint64_t *)offset = address - segment->p_vaddr + segment->p_offset;
    }
    return 1;
}

/* The two halves are separate changes to the kernel, and with only the first a target would crash. */
bool uprobe_multi_can_emulate(void)
{
    int16_t pc = (int16_t)emulation_trial.pc_offset;
    const struct bpf_insn skip[] = {
        {BPF_LDX | BPF_MEM | BPF_DW, BPF_REG_2, BPF_REG_1, pc, 0},
        {BPF_ALU64 | BPF_ADD, BPF_REG_2, .imm = (int)emulation_trial.length},
        {BPF_STX | BPF_MEM | BPF_DW, BPF_REG_1, BPF_REG_2, pc, 0},
        {.code = BPF_ALU64 | BPF_MOV | BPF_K},
        {.code = BPF_JMP | BPF_EXIT},
    };
    auto_fd program = load_program(skip, G_N_ELEMENTS(skip));
    uint64_t offset = 0;
    dl_iterate_phdr(find_trial_offset, &offset);
    struct uprobe_multi on_itself = {.path = "/proc/self/exe", .offsets = &offset, .count = 1, .pid = getpid()};
    int link = program >= 0 && offset ? uprobe_multi_link(program, &on_itself) : -1;
    if (link < 0)
        return false;
    bool was_skipped = emulation_trial.was_skipped();
    closer_close_later(link);
    return was_skipped;
}

bool uprobe_multi_works(void)
{
    auto_fd program = uprobe_multi_load_empty_program();
    /* The change that mended the filter also began to refuse a negative pid before looking at the path. */
    return program >= 0 && is_refused_with(program, 0, EBADF) && is_refused_with(program, -1, EINVAL);
}
