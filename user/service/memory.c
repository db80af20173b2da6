#include "service/memory.h"

#include <inttypes.h>

#include "proc/process_memory.h"
#include "symbols/source.h"
#include "symbols/symbol_table.h"

enum {
    MAX_READ_BYTES = 1 << 20,
    MAX_INSTRUCTIONS = 1 << 16,
};

/* A stopped thread's view, if there is one. A file's code comes from the file, which has no probes in it. */
static size_t read_bytes(struct context *context, const struct debugged_thread *thread, uint64_t address, uint8_t *into,
                         size_t size)
{
    struct process_memory live = process_memory_while_stopped(context_live_thread(context));
    const struct memory *memory = thread ? &thread->stop->memory : &live.memory;
    size = memory->read(memory, address, into, size);
    g_autoptr(GArray) regions = region_map_list(context->mappings, address, address + size);
    for (size_t i = 0; size && i < regions->len; i++) {
        const struct region *region = &g_array_index(regions, struct region, i);
        uint64_t start = MAX(region->start, address), end = MIN(region->end, address + size);
        struct code_place place;
        if (region->module->kind == MODULE_FILE && code_place_at(context, start, &place))
            binary_read(place.binary, place.address, into + (start - address), end - start);
    }
    return size;
}

static bool refuse_address(const struct context *context, uint64_t address, GError **error)
{
    return fail(error, STATUS_OUT_OF_RANGE, "process %d has no memory to read at 0x%" PRIx64, context->pid, address);
}

bool handle_read_memory(struct call *call, GError **error)
{
    const struct rpc_read_memory *request = call->request.read_memory;
    struct debugged_thread *thread;
    struct context *context =
        service_find_subject(call->service, request->invocation_id, request->context_id, &thread, error);
    if (!context)
        return false;
    if (request->size > MAX_READ_BYTES)
        return fail(error, STATUS_INVALID_ARGUMENT, "at most %d bytes can be read at once", MAX_READ_BYTES);
    uint8_t *bytes = arena_new(&call->arena, uint8_t, request->size);
    struct rpc_read_memory_reply *reply = call_reply(call, RPC_REPLY_READ_MEMORY_REPLY);
    *reply = (struct rpc_read_memory_reply){bytes, read_bytes(context, thread, request->address, bytes, request->size)};
    return reply->bytes_count || !request->size || refuse_address(context, request->address, error);
}

/* "parse+12", or NULL. */
static const char *label_of(struct context *context, uint64_t address, struct arena *arena)
{
    struct code_place place;
    const struct symbol *symbol =
        code_place_at(context, address, &place) ? binary_function_at(place.binary, place.address) : NULL;
    if (!symbol)
        return NULL;
    size_t count;
    const char *name = source_frames_at(place.binary, place.address, false, &count)->function;
    g_autofree char *label = g_strdup_printf("%s+%" PRIu64, name, place.address - symbol->address);
    return arena_strdup(arena, place.address == symbol->address ? name : label);
}

/* Bytes that are no instruction are passed over one by one. False where the memory ends. */
static bool describe_instruction(struct context *context, uint64_t address, struct arena *arena,
                                 struct rpc_instruction *described)
{
    uint8_t bytes[INSTRUCTION_MAX_LENGTH];
    char text[INSTRUCTION_TEXT_SIZE];
    struct instruction_outline outline;
    size_t size = read_bytes(context, NULL, address, bytes, sizeof bytes);
    bool is_valid =
        instruction_outline(bytes, size, address, &outline) && instruction_format(bytes, size, address, text);
    *described = (struct rpc_instruction){
        .address = address,
        .length = is_valid ? outline.length : 1,
        .text = is_valid ? arena_strdup(arena, text) : "(bad)",
        .label = label_of(context, address, arena),
        .target = is_valid && outline.is_direct ? label_of(context, outline.target, arena) : NULL,
    };
    return size;
}

bool handle_disassemble(struct call *call, GError **error)
{
    const struct rpc_disassemble *request = call->request.disassemble;
    struct debugged_thread *thread;
    struct context *context = service_find_subject(call->service, 0, request->context_id, &thread, error);
    if (!context)
        return false;
    uint64_t address = request->address, end = UINT64_MAX;
    if (!request->count) {
        struct code_place place;
        const struct symbol *function =
            code_place_at(context, address, &place) ? binary_function_at(place.binary, place.address) : NULL;
        if (!function || !function->size)
            return fail(error, STATUS_NOT_FOUND,
                        "no function is known to hold 0x%" PRIx64 "; give a count, as in x/20i", address);
        address = function->address + place.bias;
        end = address + function->size;
    }
    g_autoptr(GArray) found = g_array_new(false, false, sizeof(struct rpc_instruction));
    struct rpc_instruction one;
    for (; address < end && found->len < (request->count ?: UINT32_MAX); address += one.length) {
        if (found->len == MAX_INSTRUCTIONS)
            return fail(error, STATUS_INVALID_ARGUMENT, "at most %d instructions can be shown at once",
                        MAX_INSTRUCTIONS);
        if (!describe_instruction(context, address, &call->arena, &one))
            break;
        g_array_append_val(found, one);
    }
    struct rpc_disassemble_reply *reply = call_reply(call, RPC_REPLY_DISASSEMBLE_REPLY);
    *reply = (struct rpc_disassemble_reply){arena_copy(&call->arena, found->data, found->len * sizeof one), found->len};
    return found->len || refuse_address(context, address, error);
}
