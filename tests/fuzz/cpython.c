/* From 3.13 on a target publishes its own layout, so that is input as much as its objects are. */
#include "expr/values.h"
#include "managed/cpython_objects.h"
#include "tests/fuzz/wrapped_memory.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct {
        struct python_heap heap;
        uint64_t code, globals;
        int16_t position;
    } head;
    struct wrapped_memory rest;
    if (!split_input(data, size, &head, sizeof head, &rest))
        return 0;
    struct python_heap *heap = &head.heap;
    struct python_layout *layout = &heap->layout;
    heap->memory = &rest.memory;
    layout->is_free_threaded = size & 1;
    layout->state_shift = size & 2 ? 8 : 2;
    layout->recipe.header_size = size & 1 ? 32 : 16;
    layout->recipe.minor_version = 9 + layout->recipe.minor_version % 7;

    auto_ptr(python_code) code = python_code_read(layout, heap->memory, head.code);
    if (code) {
        g_assert(g_utf8_validate(code->name, -1, NULL) && g_utf8_validate(code->file, -1, NULL));
        python_code_line(code, layout->recipe.minor_version, head.position);
    }
    g_autoptr(GArray) codes = g_array_new(false, false, sizeof(uint64_t));
    uint64_t operand;
    python_find_function(heap, "m.C.f", codes, NULL);
    python_find_in_script(heap, "m.C.f", head.code, head.globals, codes);
    python_find_first_operand(heap, head.code, &operand, NULL);

    auto_arena arena = {0};
    struct registers registers = {.known = REGISTERS_ALL};
    struct variables parameters = python_parameters(heap, head.code, &arena);
    g_assert(program_fits(values_compile_fetch((struct program){0}, parameters, &arena)));
    values_read(parameters, &(struct value_source){&registers, .memory = heap->memory}, &arena);
    return 0;
}
