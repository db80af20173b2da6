/* The commands that show raw memory and machine code: x and disassemble. */
#include <inttypes.h>
#include <string.h>

#include "output/json.h"
#include "output/text.h"
#include "prompt/formats.h"
#include "prompt/show.h"
#include "service/inquiries.h"

enum {
    MAX_COUNT = 1 << 16,
    MAX_STRING = 4096,
    BYTES_IN_LINE = 16,
    UNITS_IN_LINE = 8,
};

#define UNITS "bhwg"

struct examination {
    struct rpc_evaluate scope;
    uint64_t address, count;
    size_t unit; /* in bytes */
    char letter;
};

static bool take_examination(const char **text, struct examination *how, GError **error)
{
    size_t length = **text == '/' ? strcspn(*text, " \t") : 0, digits = length ? strspn(*text + 1, G_CSET_DIGITS) : 0;
    g_autofree char *count = g_strndup(*text + 1, digits);
    if (digits && !debugger_parse_number(count, "a count of up to 65536", MAX_COUNT, &how->count, error))
        return false;
    for (const char *at = *text + 1 + digits; at < *text + length; at++) {
        if (strchr(UNITS, *at))
            how->unit = 1U << (strchr(UNITS, *at) - UNITS);
        else if (strchr(VALUE_FORMATS "fsi", *at))
            how->letter = *at;
        else
            return fail(error, STATUS_INVALID_ARGUMENT, "'%c' is no format or unit; help x lists them", *at);
    }
    *text += length + strspn(*text + length, " \t");
    if (!how->unit || (how->letter == 'f' && how->unit < sizeof(float)))
        how->unit = how->letter == 'c' ? 1 : strchr("af", how->letter) ? sizeof(uint64_t) : sizeof(uint32_t);
    return (**text && how->count) || fail(error, STATUS_INVALID_ARGUMENT, "write x/FORMAT ADDRESS, as in x/4xg $sp");
}

/* A number, a pointer, an array or a function. */
static bool find_address(struct debugger *debugger, const char *text, struct examination *how, struct arena *arena,
                         GError **error)
{
    g_autofree char *cast = g_strdup_printf("(unsigned long)(%s)", text);
    const struct wire_value *value = client_evaluate(debugger->client, how->scope, cast, arena, NULL);
    const struct rpc_function *function = value ? NULL : debugger_find_function(debugger, text, arena, NULL);
    if (function || (value && value->kind != WIRE_VALUE_KIND_UNAVAILABLE)) {
        how->address = value ? value->bits : function->address;
        return true;
    }
    return client_evaluate(debugger->client, how->scope, text, arena, error) &&
           fail(error, STATUS_INVALID_ARGUMENT, "'%s' is no address here; perhaps &%s is", text, text);
}

static const struct rpc_read_memory_reply *read_memory(struct debugger *debugger, const struct examination *how,
                                                       size_t size, struct arena *arena, GError **error)
{
    struct rpc_read_memory read = {how->scope.invocation_id, how->scope.context_id, how->address, size};
    const struct rpc_reply *reply =
        client_call(debugger->client, (struct rpc_call){RPC_CALL_READ_MEMORY, {&read}}, arena, error);
    return reply ? reply->read_memory_reply : NULL;
}

static void show_memory(struct debugger *debugger, uint64_t address, const struct value *values, size_t count)
{
    GString *out = debugger->out->buffer;
    if (debugger->json) {
        json_begin_event(out, "memory");
        json_append_address(json_key(out, "address"), address);
        json_append_elements(json_key(out, "values"), values, count);
        json_end_event(out);
        return;
    }
    g_string_append_printf(out, "0x%" PRIx64 ":", address);
    for (size_t i = 0; i < count; i++) {
        append(out, "\t");
        text_append_value(out, &values[i]);
    }
    append(out, "\n");
}

static bool examine_strings(struct debugger *debugger, struct examination how, GError **error)
{
    for (; how.count && !debugger->interrupted; how.count--) {
        auto_arena arena = {0};
        const struct rpc_read_memory_reply *read = read_memory(debugger, &how, MAX_STRING, &arena, error);
        if (!read)
            return false;
        size_t length = strnlen((const char *)read->bytes, read->bytes_count);
        struct value text = {VALUE_STRING, length == read->bytes_count, .text = (const char *)read->bytes,
                             .length = length};
        show_memory(debugger, how.address, &text, 1);
        how.address += length + !text.cut;
    }
    return true;
}

static struct value value_of_unit(const struct examination *how, const uint8_t *bytes, struct arena *arena)
{
    union {
        uint64_t word;
        float single;
        double real;
    } unit = {0};
    memcpy(&unit, bytes, how->unit);
    if (how->letter == 'f')
        return (struct value){VALUE_FLOAT, .real = how->unit == sizeof(float) ? unit.single : unit.real};
    return value_in_format((struct value){VALUE_UNSIGNED, .bits = unit.word}, how->letter == 'x' ? 'z' : how->letter,
                           how->unit, arena);
}

static bool examine_units(struct debugger *debugger, struct examination how, struct arena *arena, GError **error)
{
    const struct rpc_read_memory_reply *read = read_memory(debugger, &how, how.count * how.unit, arena, error);
    if (!read)
        return false;
    size_t count = read->bytes_count / how.unit, in_line = MIN(BYTES_IN_LINE / how.unit, UNITS_IN_LINE);
    struct value *values = arena_new(arena, struct value, count);
    for (size_t i = 0; i < count; i++)
        values[i] = value_of_unit(&how, read->bytes + i * how.unit, arena);
    for (size_t i = 0; i < count; i += in_line)
        show_memory(debugger, how.address + i * how.unit, values + i, MIN(in_line, count - i));
    return count == how.count ||
           fail(error, STATUS_OUT_OF_RANGE, "the memory ends at 0x%" PRIx64, how.address + read->bytes_count);
}

static void show_instruction(struct debugger *debugger, const struct rpc_instruction *instruction, bool is_current)
{
    GString *out = debugger->out->buffer;
    if (!debugger->json) {
        g_autofree char *label = instruction->label ? g_strdup_printf(" <%s>", instruction->label) : NULL;
        g_autofree char *target = instruction->target ? g_strdup_printf(" <%s>", instruction->target) : NULL;
        show_note(debugger, "%s0x%" PRIx64 "%s:  %s%s", is_current ? "=> " : "   ", instruction->address, label ?: "",
                  instruction->text ?: "", target ?: "");
        return;
    }
    json_begin_event(out, "instruction");
    json_append_address(json_key(out, "address"), instruction->address);
    json_append_string(json_key(out, "label"), instruction->label);
    json_append_string(json_key(out, "text"), instruction->text);
    json_append_string(json_key(out, "target"), instruction->target);
    append(json_key(out, "current"), is_current ? "true" : "false");
    json_end_event(out);
}

/* With a count of 0, the whole function. */
static bool examine_code(struct debugger *debugger, struct examination how, struct arena *arena, GError **error)
{
    struct rpc_disassemble request = {how.scope.context_id, how.address, how.count};
    const struct rpc_reply *reply =
        client_call(debugger->client, (struct rpc_call){RPC_CALL_DISASSEMBLE, {&request}}, arena, error);
    const struct wire_value *pc =
        how.scope.invocation_id ? client_evaluate(debugger->client, how.scope, "$pc", arena, NULL) : NULL;
    for (size_t i = 0; reply && i < reply->disassemble_reply->instructions_count; i++) {
        const struct rpc_instruction *instruction = &reply->disassemble_reply->instructions[i];
        show_instruction(debugger, instruction, pc && pc->bits == instruction->address);
    }
    return reply;
}

bool debug_examine(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    struct examination how = {.count = 1, .letter = 'x'};
    if (!take_examination(&argument, &how, error) || !debugger_scope(debugger, &how.scope, arena, error) ||
        !find_address(debugger, argument, &how, arena, error))
        return false;
    if (how.letter == 's')
        return examine_strings(debugger, how, error);
    return (how.letter == 'i' ? examine_code : examine_units)(debugger, how, arena, error);
}

bool debug_disassemble(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    struct examination how = {0};
    if ((!*argument && !debugger_stopped_thread(debugger, arena, error)) ||
        !debugger_scope(debugger, &how.scope, arena, error))
        return false;
    /* A return address can lie just past the end of its function. */
    const char *here = debugger->frame ? "$pc - 1" : "$pc";
    return find_address(debugger, *argument ? argument : here, &how, arena, error) &&
           examine_code(debugger, how, arena, error);
}
