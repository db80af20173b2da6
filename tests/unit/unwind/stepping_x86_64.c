/* Single-steps real programs, and at each instruction holds the unwinder against the calls that were seen. */
#include "unwind/unwind.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>

#include "proc/proc.h"
#include "proc/process_memory.h"

struct call {
    uint64_t slot; /* of the return address */
    struct registers caller;
};

struct single_stepper {
    pid_t pid;
    struct process_memory memory;
    GArray *codes; /* struct unwind_code */
    GArray *calls;
    struct registers now;
    unsigned steps, wrong;
};

static void release_code(void *code)
{
    g_clear_pointer(&((struct unwind_code *)code)->binary, binary_unref);
}

static struct unwind_code code_of(struct single_stepper *stepper, const struct proc_mapping *mapping)
{
    struct unwind_code code = {.start = mapping->start, .end = mapping->end, .is_generated = !*mapping->path};
    if (*mapping->path == '/') {
        code.binary = binary_open(open(mapping->path, O_RDONLY), mapping->path, -1, NULL);
    } else if (*mapping->path) {
        g_autofree void *bytes = g_malloc(code.end - code.start);
        cr_assert(memory_read(&stepper->memory.memory, code.start, bytes, code.end - code.start));
        code.binary = binary_from_memory(bytes, code.end - code.start, mapping->path, NULL);
    }
    cr_assert(code.is_generated || binary_bias(code.binary, code.start, mapping->offset, &code.bias));
    return code;
}

static bool find_code(void *user, uint64_t address, struct unwind_code *code)
{
    struct single_stepper *stepper = user;
    for (unsigned i = 0; i < stepper->codes->len; i++) {
        *code = g_array_index(stepper->codes, struct unwind_code, i);
        if (address >= code->start && address < code->end)
            return true;
    }
    g_autoptr(GArray) mappings = proc_read_mappings(stepper->pid, NULL);
    for (unsigned i = 0; i < mappings->len; i++) {
        const struct proc_mapping *mapping = &g_array_index(mappings, struct proc_mapping, i);
        if (mapping->is_executable && address >= mapping->start && address < mapping->end) {
            *code = code_of(stepper, mapping);
            g_array_append_val(stepper->codes, *code);
            return true;
        }
    }
    return false;
}

static struct registers read_registers(pid_t pid)
{
    struct user_regs_struct r = {0};
    ptrace(PTRACE_GETREGS, pid, NULL, &r);
    return (struct registers){.value = {r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10,
                                        r.r11, r.r12, r.r13, r.r14, r.r15, r.rip, r.eflags},
                              .known = REGISTERS_ALL};
}

static void push_call(struct single_stepper *stepper, uint64_t slot, struct registers caller, uint64_t pc)
{
    caller.value[REGISTER_PC] = pc;
    g_array_append_vals(stepper->calls, &(struct call){slot, caller}, 1);
}

static void track_calls(struct single_stepper *stepper, struct registers before, bool entered_handler)
{
    uint64_t sp = stepper->now.value[REGISTER_SP], pc = before.value[REGISTER_PC], top = 0;
    while (stepper->calls->len && g_array_index(stepper->calls, struct call, stepper->calls->len - 1).slot < sp)
        g_array_set_size(stepper->calls, stepper->calls->len - 1);
    if (sp >= before.value[REGISTER_SP] || !memory_read(&stepper->memory.memory, sp, &top, sizeof top))
        return;
    if (entered_handler)
        push_call(stepper, before.value[REGISTER_SP] - 1, before, pc);
    bool called = sp == before.value[REGISTER_SP] - 8 && top - pc <= 8 && stepper->now.value[REGISTER_PC] - pc > 6;
    if (entered_handler || called)
        push_call(stepper, sp, before, top);
}

/* Whatever the unwinder claims to know of an outer frame's registers must be what they held at the call. */
static bool is_caller(const struct registers *found, const struct registers *expected)
{
    static const uint8_t compared[] = {REGISTER_PC, REGISTER_RBX, REGISTER_RBP, REGISTER_R12, REGISTER_R15};
    for (unsigned i = 0; i < G_N_ELEMENTS(compared); i++)
        if (registers_know(found, compared[i]) && found->value[compared[i]] != expected->value[compared[i]])
            return false;
    return true;
}

static void check_stack(struct single_stepper *stepper)
{
    static struct unwind_frame frames[UNWIND_MAX_FRAMES];
    static struct registers registers[UNWIND_MAX_FRAMES];
    struct unwind_request request = {.registers = &stepper->now,
                                     .stack = &stepper->memory.memory,
                                     .text = &stepper->memory.memory,
                                     .find_code = find_code,
                                     .user = stepper,
                                     .all_registers = stepper->steps++ % 2 ? registers : NULL};
    size_t count;
    enum unwind_end end = unwind(&request, frames, &count);
    bool is_right = end == UNWIND_ROOT && count == stepper->calls->len + 1;
    for (size_t i = 1; is_right && i < count; i++) {
        const struct registers *expected = &g_array_index(stepper->calls, struct call, count - 1 - i).caller;
        is_right = frames[i].pc == expected->value[REGISTER_PC] &&
                   (!request.all_registers || is_caller(&registers[i], expected));
    }
    struct unwind_code code;
    if (!is_right && stepper->wrong++ < 10 && find_code(stepper, frames[0].pc, &code))
        cr_expect_fail("at %s+%#" PRIx64 ": %zu frames of %u, %s", code.binary ? binary_path(code.binary) : "generated",
                       frames[0].pc - code.bias, count, stepper->calls->len + 1, unwind_end_reason(end));
}

static pid_t start_traced(const char *compile, char *path)
{
    g_autofree char *command = g_strdup_printf("%s tests/fixtures/every_frame.c -o %s", compile, path);
    int status;
    cr_assert(g_spawn_command_line_sync(command, NULL, NULL, &status, NULL) && status == 0, "%s", command);
    pid_t pid = fork();
    if (!pid) {
        ptrace(PTRACE_TRACEME, 0, NULL, NULL);
        execve(path, (char *[]){path, NULL}, (char *[]){NULL});
        _exit(1);
    }
    cr_assert(waitpid(pid, &status, 0) == pid && WIFSTOPPED(status));
    ptrace(PTRACE_SETOPTIONS, pid, NULL, PTRACE_O_EXITKILL);
    return pid;
}

/* The loader's work is long and the same for every build, so most tests run through it to the program's entry. */
static void run_to_entry(struct single_stepper *stepper)
{
    g_autoptr(GArray) mappings = proc_read_mappings(stepper->pid, NULL);
    const struct proc_mapping *mapping = (const struct proc_mapping *)mappings->data;
    while (!mapping->is_executable)
        mapping++;
    struct unwind_code code;
    cr_assert(find_code(stepper, mapping->start, &code));
    uint64_t entry = binary_entry(code.binary) + code.bias;
    long word = ptrace(PTRACE_PEEKTEXT, stepper->pid, entry, NULL);
    ptrace(PTRACE_POKETEXT, stepper->pid, entry, 0xccL);
    ptrace(PTRACE_CONT, stepper->pid, NULL, NULL);
    waitpid(stepper->pid, NULL, 0);
    ptrace(PTRACE_POKETEXT, stepper->pid, entry, word);
    ptrace(PTRACE_POKEUSER, stepper->pid, offsetof(struct user, regs.rip), entry);
}

static void step_through(const char *compile, bool includes_loader)
{
    g_autoptr(GArray) codes = g_array_new(false, false, sizeof(struct unwind_code));
    g_autoptr(GArray) calls = g_array_new(false, false, sizeof(struct call));
    g_array_set_clear_func(codes, release_code);
    g_autofree char *path = NULL;
    close(g_file_open_tmp("snag-XXXXXX", &path, NULL));
    pid_t pid = start_traced(compile, path);
    struct single_stepper stepper = {.pid = pid, .memory = process_memory_of(pid), .codes = codes, .calls = calls};
    if (!includes_loader)
        run_to_entry(&stepper);
    stepper.now = read_registers(pid);
    int status = 0;
    for (long signal = 0;; signal = WSTOPSIG(status) == SIGTRAP ? 0 : WSTOPSIG(status)) {
        check_stack(&stepper);
        ptrace(PTRACE_SINGLESTEP, pid, NULL, signal);
        if (waitpid(pid, &status, 0) != pid || !WIFSTOPPED(status))
            break;
        struct registers before = stepper.now;
        stepper.now = read_registers(pid);
        track_calls(&stepper, before, signal);
    }
    unlink(path);
    cr_assert_eq(status, 0);
    cr_assert_gt(stepper.steps, 1000);
    cr_assert_eq(stepper.wrong, 0, "%u of %u stacks are wrong", stepper.wrong, stepper.steps);
}

TestSuite(every_instruction, .timeout = 300);

Test(every_instruction, from_the_loaders_first)
{
    step_through("gcc -O2 -DREALIGN", true);
}

Test(every_instruction, with_frame_pointers_and_branch_protection)
{
    step_through("gcc -O0 -DREALIGN -fcf-protection -Wl,-z,now,-z,ibtplt", false);
}

Test(every_instruction, by_clang_and_lld)
{
    step_through("clang -O2 -DREALIGN -fuse-ld=lld -Wl,-z,now", false);
}

Test(every_instruction, with_debug_frame_only)
{
    step_through("gcc -O2 -g -fno-asynchronous-unwind-tables", false);
}

Test(every_instruction, with_frame_pointers_but_no_cfi)
{
    step_through("gcc -O2 -s -fno-asynchronous-unwind-tables -fno-omit-frame-pointer", false);
}

Test(every_instruction, with_neither)
{
    step_through("gcc -O2 -s -fno-asynchronous-unwind-tables", false);
}
