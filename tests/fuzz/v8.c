/* A target's file gives the layout, so that is input as much as the heap is. */
#include "managed/v8.h"
#include "tests/fuzz/wrapped_memory.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct {
        struct v8_layout layout;
        uint8_t bytecode_sizes[3 * 8];
        uint16_t object, pc;
    } head;
    struct wrapped_memory rest;
    if (!split_input(data, size, &head, sizeof head, &rest))
        return 0;
    struct v8_heap heap = {&head.layout, &rest.memory};
    struct v8_bytecode_sizes sizes = {.count = sizeof head.bytecode_sizes / 3};
    memcpy(sizes.sizes, head.bytecode_sizes, sizeof head.bytecode_sizes);

    struct v8_function function = {0};
    if (v8_read_function(&heap, head.object, &function))
        g_free(function.name);
    struct v8_script *script = v8_script_read(&heap, head.object);
    if (script) {
        v8_script_line(script, v8_bytecode_position(&heap, head.object, head.pc));
        v8_script_destroy(script);
    }
    struct v8_code code;
    struct v8_place places[V8_MAX_INLINED];
    if (v8_read_code(&heap, head.object, &code) || v8_find_code(&heap, head.pc, head.pc, &code)) {
        v8_is_code_of(&heap, &code, v8_code_function(&heap, &code));
        g_assert(v8_code_places(&heap, &code, code.start + head.pc, places) <= V8_MAX_INLINED);
        v8_baseline_position(&heap, &sizes, &code, code.start + head.pc);
    }
    return 0;
}
