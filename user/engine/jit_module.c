#include "engine/jit_watch.h"
#include "jit/object.h"

struct binary *jit_module_binary(const struct module *module)
{
    struct jit_object *object = module->backing;
    return object->has_cfi || object->has_code ? jit_object_binary(object) : NULL;
}

void jit_module_code(const struct module *module, uint64_t address, struct unwind_code *code)
{
    const struct jit_symbol *function = jit_object_function_at(module->backing, address);
    if (!function)
        return;
    code->function_start = function->address;
    code->function_size = function->size;
    code->start = MAX(code->start, function->address);
    code->end = MIN(code->end, function->address + function->size);
}

const struct source_frame *jit_module_frames(const struct module *module, uint64_t address, bool use_dwarf,
                                             size_t *count)
{
    static struct source_frame only;
    struct jit_object *object = module->backing;
    if (object->is_whole_elf && use_dwarf && jit_object_binary(object) && binary_dwarf(jit_object_binary(object)))
        return source_frames_at(jit_object_binary(object), address, true, count);
    const struct jit_symbol *function = jit_object_function_at(object, address);
    const struct jit_line *line = jit_object_line_at(object, address);
    if (!function)
        return NULL;
    only = (struct source_frame){function->name, line ? line->file : NULL, line ? line->line : 0};
    *count = 1;
    return &only;
}
