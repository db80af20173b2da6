#include "debug/thread_stop.h"

#include <inttypes.h>
#include <string.h>

#include "arch/shadow_stacks.h"
#include "kernel/record.h"
#include "proc/process_memory.h"

enum {
    SLOT_SEARCH_BYTES = 1 << 20,
    SLOT_MAX_TRIALS = 256,
};

static bool place_in(const struct module *module, uint64_t address, struct code_place *place)
{
    struct binary *binary = module ? module_binary(module) : NULL;
    if (binary)
        *place = (struct code_place){binary, address - module->bias, module->bias};
    return binary != NULL;
}

bool code_place_at(struct context *context, uint64_t address, struct code_place *place)
{
    return place_in(module_at(context, address), address, place);
}

bool code_instruction_at(struct context *context, uint64_t address, struct instruction *instruction)
{
    struct code_place place;
    uint8_t bytes[INSTRUCTION_MAX_LENGTH];
    if (!code_place_at(context, address, &place) ||
        !instruction_decode(bytes, binary_read(place.binary, place.address, bytes, sizeof bytes), address, instruction))
        return false;
    if (instruction->flow == FLOW_CALL && shadow_stack_is_on(context->pid))
        instruction->refusal = CALL_SITE_REFUSAL;
    return true;
}

static bool overlap(uint64_t first, size_t first_size, uint64_t second, size_t second_size)
{
    return first_size && second_size && (first - second < second_size || second - first < first_size);
}

static void lay_over(uint64_t address, uint8_t *buffer, size_t size, const struct memory_piece *piece)
{
    for (size_t i = 0; i < piece->size; i++)
        if (piece->address + i - address < size)
            buffer[piece->address + i - address] = piece->bytes[i];
}

static size_t read_shown(const struct memory *memory, uint64_t address, void *buffer, size_t size)
{
    const struct thread_stop *stop = (const struct thread_stop *)memory;
    struct process_memory live = process_memory_while_stopped(stop->tid);
    size = live.memory.read(&live.memory, address, buffer, size);
    struct memory_piece before = {stop->overwritten.address, stop->overwritten.size, stop->overwritten.bytes};
    if (!overlap(address, size, before.address, before.size))
        return size;
    if (!stop->overwritten.is_saved)
        return before.address > address ? before.address - address : 0;
    lay_over(address, buffer, size, &before);
    return size;
}

static uint64_t operand_address(const struct instruction_operand *operand, const struct registers *registers)
{
    return operand->displacement + (operand->base == NO_REGISTER ? 0 : registers->value[operand->base]) +
           (operand->index == NO_REGISTER ? 0 : registers->value[operand->index] * operand->scale);
}

static bool stores_to_operand(const struct instruction *instruction)
{
    return instruction->writes_operand && !instruction->operand.is_thread_local;
}

/* A probe that stops copies what its instruction is about to overwrite. */
static void recover_overwritten(struct thread_stop *stop, const struct record *hit)
{
    stop->overwritten.address = operand_address(&stop->instruction.operand, &stop->shown);
    stop->overwritten.size = stop->instruction.operand.size;
    struct memory_piece pieces[MAX_RECORD_COPIES];
    for (size_t i = 0, count = record_copies(hit, pieces); i < count; i++) {
        if (pieces[i].address == stop->overwritten.address && pieces[i].size == stop->overwritten.size) {
            memcpy(stop->overwritten.bytes, pieces[i].bytes, pieces[i].size);
            stop->overwritten.is_saved = true;
            return;
        }
    }
}

static void forget_frames(struct thread_stop *stop)
{
    for (size_t i = 0; i < stop->frame_count; i++)
        g_clear_pointer(&stop->frames[i].owner, module_unref);
    g_clear_pointer(&stop->frames, g_free);
    g_clear_pointer(&stop->frame_registers, g_free);
    stop->frame_count = 0;
}

static void show_actual(struct thread_stop *stop)
{
    stop->shown = (struct registers){.known = REGISTERS_ALL, .vectors = stop->is_parked ? NULL : stop->actual.vectors};
    memcpy(stop->shown.value, stop->actual.general, sizeof stop->shown.value);
    stop->shown.thread_pointer = stop->actual.thread_pointer;
    stop->is_ahead = false;
    stop->overwritten.size = 0;
    forget_frames(stop);
}

/* A breakpoint can go, with its types and their names, while its stop is still shown. */
static void keep_names(struct value *values, size_t count, struct arena *arena)
{
    for (struct value *value = values; value && value < values + count; value++) {
        value->name = arena_strdup(arena, value->name);
        value->type_name = arena_strdup(arena, value->type_name);
        if (value->kind == VALUE_ENUM || value->kind == VALUE_VARIANT)
            value->text = arena_strdup(arena, value->text);
        keep_names((struct value *)value->members, value->member_count, arena);
    }
}

static void keep_cause(struct thread_stop *stop, const struct site *site, const struct record *hit)
{
    struct memory_piece pieces[MAX_RECORD_COPIES];
    struct memory_snapshot memory = memory_snapshot_of(pieces, record_copies(hit, pieces));
    struct registers registers = record_registers(hit);
    struct value_source source = {&registers, &memory.memory, .pid = stop->context->pid, .tid = stop->tid};
    struct value *values = values_read(site->variables, &source, &stop->arena);
    keep_names(values, site->variables.count, &stop->arena);
    stop->cause = values;
    stop->cause_count = site->variables.count;
}

static struct thread_stop *stop_of(const struct debug_tools *tools, const struct invocation *invocation)
{
    struct thread_stop *stop = g_new0(struct thread_stop, 1);
    stop->memory.read = read_shown;
    stop->tools = *tools;
    stop->context = invocation->context;
    stop->tid = invocation->tid;
    stop->probed_function = g_strdup("");
    return stop;
}

struct thread_stop *thread_stop_create_parked(const struct debug_tools *tools, const struct invocation *invocation,
                                              const struct thread_registers *registers)
{
    struct thread_stop *stop = stop_of(tools, invocation);
    stop->is_parked = true;
    stop->actual = *registers;
    show_actual(stop);
    return stop;
}

struct thread_stop *thread_stop_create(const struct debug_tools *tools, const struct invocation *invocation,
                                       const struct record *hit, GError **error)
{
    struct thread_stop *stop = stop_of(tools, invocation);
    if (!tracer_read_registers(tools->tracer, stop->tid, &stop->actual, error)) {
        thread_stop_destroy(stop);
        return NULL;
    }
    struct installation *installation;
    const struct site *site = hit ? installations_find_site(tools->installations, hit->site, &installation) : NULL;
    enum probe_kind kind = site && installation->probe->spec ? installation->probe->spec->kind : PROBE_FUNCTION;
    if (site && (kind == PROBE_WATCH || kind == PROBE_ACCESS_WATCH || kind == PROBE_SIGNAL)) {
        keep_cause(stop, site, hit);
    } else if (site) {
        g_free(stop->probed_function);
        stop->probed_function = g_strdup(site->function->name);
    }
    show_actual(stop);
    /* A hardware breakpoint has no ticket, and stops before its instruction. */
    if (!hit || hit->amount == 0)
        return stop;

    stop->is_ahead = true;
    memcpy(stop->shown.value, hit->thread.registers, sizeof stop->shown.value);
    if (!code_instruction_at(stop->context, thread_stop_pc(stop), &stop->instruction))
        stop->instruction =
            (struct instruction){.writes_memory = true, .writes_vector = true, .written_vectors = UINT32_MAX};
    stop->shown.lost_vectors = stop->instruction.written_vectors;
    if (stores_to_operand(&stop->instruction))
        recover_overwritten(stop, hit);
    return stop;
}

void thread_stop_destroy(struct thread_stop *stop)
{
    forget_frames(stop);
    g_free(stop->probed_function);
    arena_deinit(&stop->arena);
    g_free(stop);
}

struct unwinding {
    struct unwind_frame frames[UNWIND_MAX_FRAMES];
    struct registers registers[UNWIND_MAX_FRAMES];
    size_t count;
};

void thread_stop_unwind(struct thread_stop *stop)
{
    if (stop->frames)
        return;
    g_autofree struct unwinding *all = g_new(struct unwinding, 1);
    stop->end = stacks_unwind(stop->tools.stacks, stop->context, &stop->shown, &stop->memory, all->frames,
                              all->registers, &all->count);
    if (all->count == 0)
        all->frames[all->count++] = (struct unwind_frame){.pc = thread_stop_pc(stop)};
    all->registers[0] = stop->shown;
    for (size_t i = 0; i < all->count; i++) {
        if (all->frames[i].owner)
            module_ref(all->frames[i].owner);
    }
    stop->frame_count = all->count;
    stop->frames = g_memdup2(all->frames, all->count * sizeof *all->frames);
    stop->frame_registers = g_memdup2(all->registers, all->count * sizeof *all->registers);
}

bool thread_stop_place(struct thread_stop *stop, size_t frame, struct code_place *place)
{
    thread_stop_unwind(stop);
    return place_in(stop->frames[frame].owner, stop->frames[frame].pc - stop->frames[frame].is_return, place);
}

void thread_stop_advance(struct thread_stop *stop)
{
    /* The kernel turns some long nops into calls of a trampoline, in which the thread then stops. */
    uint64_t next = thread_stop_pc(stop) + stop->instruction.length;
    if (stop->instruction.is_nop && stop->actual.general[REGISTER_PC] != next) {
        memcpy(stop->actual.general, stop->shown.value, sizeof stop->actual.general);
        stop->actual.general[REGISTER_PC] = next;
        stop->actual.in_system_call = false;
        tracer_write_registers(stop->tools.tracer, stop->tid, &stop->actual, NULL);
    }
    show_actual(stop);
}

bool thread_stop_indirect_target(struct thread_stop *stop, const struct instruction *instruction, uint64_t *target)
{
    const struct instruction_operand *operand = &instruction->operand;
    if (operand->is_memory)
        return !operand->is_thread_local &&
               memory_read(&stop->memory, operand_address(operand, &stop->shown), target, sizeof *target);
    if (operand->base != NO_REGISTER)
        *target = stop->shown.value[operand->base];
    return operand->base != NO_REGISTER;
}

/* Running it again must change nothing that another thread could see, and give what it gave the first time. */
static bool can_repeat(struct thread_stop *stop)
{
    const struct instruction *instruction = &stop->instruction;
    if (instruction->writes_vector || (instruction->writes_operand && instruction->reads_operand))
        return false;
    if (instruction->flow == FLOW_RETURN && shadow_stack_is_on(stop->tid))
        return false;
    if (!instruction->writes_memory)
        return true;
    thread_stop_unwind(stop);
    return stop->overwritten.size && stop->overwritten.address >= stop->shown.value[REGISTER_SP] - STACK_RED_ZONE &&
           stop->overwritten.address < stop->frames[0].frame_address;
}

/* Whether the instruction that has run would have done the same after these writes. */
static bool commute(const struct thread_stop *stop, const GArray *writes)
{
    const struct instruction_operand *operand = &stop->instruction.operand;
    for (guint i = 0; i < writes->len; i++) {
        const struct value_write *write = &g_array_index(writes, struct value_write, i);
        if (write->kind != WRITE_MEMORY || operand->is_thread_local ||
            (operand->is_memory &&
             overlap(write->where, write->size, operand_address(operand, &stop->shown), operand->size)))
            return false;
    }
    return true;
}

/* The registers go first: from then on, whatever is left undone is done over by the instruction itself. */
static bool go_back(struct thread_stop *stop, GError **error)
{
    if (!can_repeat(stop))
        return fail(error, STATUS_FAILED_PRECONDITION,
                    "the instruction at 0x%" PRIx64 " has run and cannot safely run again; step one instruction first",
                    thread_stop_pc(stop));
    struct thread_registers before = stop->actual;
    memcpy(before.general, stop->shown.value, sizeof before.general);
    before.in_system_call = false;
    if (!tracer_write_registers(stop->tools.tracer, stop->tid, &before, error))
        return false;
    if (stop->overwritten.size && stop->overwritten.is_saved)
        tracer_write_memory(stop->tid, stop->overwritten.address, stop->overwritten.bytes, stop->overwritten.size,
                            NULL);
    stop->actual = before;
    show_actual(stop);
    return true;
}

/* The thread's memory with one word changed. */
struct trial_memory {
    struct memory memory;
    const struct memory *real;
    struct memory_piece change;
};

static size_t read_trial(const struct memory *memory, uint64_t address, void *buffer, size_t size)
{
    const struct trial_memory *trial = (const struct trial_memory *)memory;
    size = trial->real->read(trial->real, address, buffer, size);
    lay_over(address, buffer, size, &trial->change);
    return size;
}

static bool unwinds_to(struct thread_stop *stop, const struct registers *registers, const struct memory *memory,
                       size_t frame, unsigned number, uint64_t value)
{
    g_autofree struct unwinding *all = g_new(struct unwinding, 1);
    stacks_unwind(stop->tools.stacks, stop->context, registers, memory, all->frames, all->registers, &all->count);
    return frame < all->count && registers_know(&all->registers[frame], number) &&
           all->registers[frame].value[number] == value;
}

/*
 * An outer frame's register is either still in the register, or in the slot where some callee saved it. This finds
 * out by changing each place that holds the value, in a copy, and unwinding again.
 */
static bool relocate_register(struct thread_stop *stop, size_t frame, struct value_write *write)
{
    thread_stop_unwind(stop);
    unsigned number = write->where;
    if (write->kind != WRITE_REGISTER || !registers_know(&stop->frame_registers[frame], number))
        return false;
    uint64_t value = stop->frame_registers[frame].value[number], changed = ~value;
    struct registers registers = stop->shown;
    registers.value[number] = changed;
    if (unwinds_to(stop, &registers, &stop->memory, frame, number, changed))
        return true;

    uint64_t bottom = stop->shown.value[REGISTER_SP] - STACK_RED_ZONE;
    size_t size = MIN(stop->frame_registers[frame].value[REGISTER_SP] - bottom, SLOT_SEARCH_BYTES);
    g_autofree uint64_t *words = g_malloc(size);
    size_t count = stop->memory.read(&stop->memory, bottom, words, size) / sizeof *words;
    for (size_t i = count, trials = 0; i-- > 0 && trials < SLOT_MAX_TRIALS;) {
        if (words[i] != value)
            continue;
        trials++;
        struct trial_memory trial = {
            {read_trial}, &stop->memory, {bottom + i * sizeof *words, sizeof changed, (const uint8_t *)&changed}};
        if (unwinds_to(stop, &stop->shown, &trial.memory, frame, number, changed)) {
            write->kind = WRITE_MEMORY;
            write->where = trial.change.address;
            return true;
        }
    }
    return false;
}

static bool write_one(struct thread_stop *stop, const struct value_write *write, GError **error)
{
    uint8_t before[sizeof write->bytes];
    if (write->kind == WRITE_MEMORY &&
        !memory_read(&stop->memory, write->where, before, MIN(write->size, sizeof before)))
        return fail(error, STATUS_OUT_OF_RANGE, "cannot write at 0x%" PRIx64 ": the memory is not writable",
                    write->where);
    if (write->kind == WRITE_MEMORY)
        return tracer_write_memory(stop->tid, write->where, write->bytes, write->size, error);
    if (stop->is_parked)
        return fail(
            error, STATUS_FAILED_PRECONDITION,
            "the value is in a register, which cannot be set while the thread sleeps in the kernel; step first");
    struct thread_registers changed = stop->actual;
    if (write->kind == WRITE_REGISTER && write->where < REGISTER_COUNT && write->size <= sizeof(uint64_t))
        memcpy(&changed.general[write->where], write->bytes, write->size);
    else if (write->kind == WRITE_VECTOR_REGISTER && write->where < VECTOR_REGISTER_COUNT &&
             write->size <= VECTOR_REGISTER_SIZE)
        memcpy(changed.vectors[write->where], write->bytes, write->size);
    else
        return fail(error, STATUS_UNAVAILABLE, "the value is in a register that snag cannot write");
    if (!tracer_write_registers(stop->tools.tracer, stop->tid, &changed, error))
        return false;
    stop->actual = changed;
    show_actual(stop);
    return true;
}

bool thread_stop_write(struct thread_stop *stop, size_t frame, const GArray *writes, GError **error)
{
    if (stop->is_ahead && !commute(stop, writes) && !go_back(stop, error))
        return false;
    g_autoptr(GArray) placed = g_array_copy((GArray *)writes);
    for (guint i = 0; frame > 0 && i < placed->len; i++) {
        struct value_write *write = &g_array_index(placed, struct value_write, i);
        if (write->kind != WRITE_MEMORY && !relocate_register(stop, frame, write))
            return fail(error, STATUS_UNAVAILABLE, "the value is in a register that this frame's callees did not keep");
    }
    forget_frames(stop);
    for (guint i = 0; i < placed->len; i++)
        if (!write_one(stop, &g_array_index(placed, struct value_write, i), error))
            return false;
    return true;
}

const struct stack *thread_stop_stack(struct thread_stop *stop)
{
    thread_stop_unwind(stop);
    struct walked walked = {stop->context, &stop->shown,      &stop->memory,
                            stop->frames,  stop->frame_count, .is_whole = stop->end == UNWIND_ROOT};
    auto_spots spots = stacks_find_spots(stop->tools.stacks, walked);
    return stacks_name(stop->tools.stacks, stop->context, stop->frames, stop->frame_count, stop->end, &spots);
}

/* Managed frames may stand beside physical ones, or in their place. */
static size_t find_physical(const struct thread_stop *stop, size_t from, const struct frame *named)
{
    while (from < stop->frame_count && stop->frames[from].pc != named->address)
        from++;
    return from;
}

bool thread_stop_locate(struct thread_stop *stop, uint32_t index, size_t *frame, unsigned *inline_depth, GError **error)
{
    const struct stack *whole = thread_stop_stack(stop), *node = stack_from_function(whole, stop->probed_function);
    *frame = 0;
    *inline_depth = node ? whole->depth - node->depth : 0;
    for (uint32_t i = 0; node && i < index; i++, node = node->caller) {
        if (node->frame->language)
            continue;
        *frame = find_physical(stop, *frame, node->frame) + !node->frame->inlined;
        *inline_depth = node->frame->inlined ? *inline_depth + 1 : 0;
    }
    if (node && node->frame->language) {
        *frame = MIN(*frame, stop->frame_count - 1);
        *inline_depth = INLINE_DEPTH_OF_MANAGED;
    } else if (node) {
        *frame = find_physical(stop, *frame, node->frame);
    }
    if (!node || *frame >= stop->frame_count)
        return fail(error, STATUS_OUT_OF_RANGE, "thread %d has no frame %" PRIu32, stop->tid, index);
    return true;
}
