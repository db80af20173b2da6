#include "kernel/uprobe_multi.h"

#include <bpf/bpf.h>
#include <sys/syscall.h>

#include "base/cleanup.h"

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

int uprobe_multi_load_empty_program(void)
{
    const struct bpf_insn return_zero[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K}, {.code = BPF_JMP | BPF_EXIT}};
    struct bpf_prog_load_opts options = {.sz = sizeof(options),
                                         .expected_attach_type = (enum bpf_attach_type)UPROBE_MULTI_ATTACH_TYPE};
    return bpf_prog_load(BPF_PROG_TYPE_KPROBE, NULL, "GPL", return_zero, 2, &options);
}

bool uprobe_multi_works(void)
{
    auto_fd program = uprobe_multi_load_empty_program();
    /* The change that mended the filter also began to refuse a negative pid before looking at the path. */
    return program >= 0 && is_refused_with(program, 0, EBADF) && is_refused_with(program, -1, EINVAL);
}
