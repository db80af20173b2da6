/* Reads the input as a JVM's tables. Then, with tables that are whole, it walks and names frames in the input. */
#include "managed/hotspot_vm.h"
#include "tests/fuzz/wrapped_memory.h"

enum {
    MAX_STEPS = 8,
    WORD = sizeof(uint64_t),
};

static const bool is_needed[] = {
#define FIELD(name, spellings, needed) [name] = (needed),
#include "managed/hotspot_fields.def"
#undef FIELD
};

static uint64_t find_anywhere(void *user G_GNUC_UNUSED, const char *name)
{
    return (uint64_t)(g_str_hash(name) % 16) * WORD;
}

static bool is_odd(struct frame_step *step G_GNUC_UNUSED, uint64_t address)
{
    return address & 1;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct {
        uint8_t fields[HOTSPOT_FIELD_COUNT], sizes[5], version;
        uint16_t pc, sp, fp;
    } head;
    struct wrapped_memory rest;
    if (!split_input(data, size, &head, sizeof head, &rest))
        return 0;
    struct hotspot_layout layout;
    if (head.version == 0)
        hotspot_layout_read(&layout, &rest.memory, find_anywhere, NULL, NULL);

    layout = (struct hotspot_layout){.heap_block_size = head.sizes[0] + 1,
                                     .nmethod_size = head.sizes[1] + 1,
                                     .const_method_size = head.sizes[2] + 1,
                                     .constant_pool_size = head.sizes[3] + 1,
                                     .pc_desc_size = head.sizes[4] + 1,
                                     .is_8 = head.version & 1,
                                     .skips_zero = head.version & 2};
    for (size_t i = 0; i < HOTSPOT_FIELD_COUNT; i++) {
        static const uint8_t sizes[] = {2, 4, 8, 0};
        uint8_t field_size = sizes[head.fields[i] % (is_needed[i] ? 3 : 4)];
        layout.fields[i] = (struct field_place){head.fields[i] & ~3u, field_size, field_size == 4};
    }
    auto_ptr(hotspot) vm = hotspot_create(&rest.memory, &layout, 0);

    struct registers registers = {.known = REGISTERS_ALL};
    struct unwind_frame frame = {.pc = head.pc, .is_return = head.version & 4};
    struct frame_step step = {&registers, &rest.memory, &frame, is_odd, .caller_sp = head.sp, .caller_fp = head.fp};
    uint64_t start, end;
    for (int steps = 0; steps < MAX_STEPS && hotspot_find_heap(vm, frame.pc, &start, &end); steps++) {
        registers.value[REGISTER_PC] = frame.pc;
        registers.value[REGISTER_SP] = step.caller_sp;
        registers.value[REGISTER_FP] = step.caller_fp;
        step.is_return = true;
        bool has_caller = hotspot_step(vm, &step), is_java;
        size_t count;
        if (hotspot_identity(vm, &frame))
            hotspot_describe(vm, &frame, &count, &is_java);
        if (!has_caller)
            break;
        hotspot_note_time(vm, (uint64_t)steps << 30);
        frame = (struct unwind_frame){.pc = step.caller_pc, .is_return = step.is_return};
    }
    return 0;
}
