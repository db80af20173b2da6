#include "arch/system_calls.h"

#include <inttypes.h>
#include <sys/syscall.h>

#include "symbols/location.h"
#include "symbols/type.h"

static const struct {
    const char *name, *parameters;
} table[] = {
#include "arch/x86_64/system_calls.def"
};

static const uint8_t argument_registers[] = {REGISTER_RDI, REGISTER_RSI, REGISTER_RDX,
                                             REGISTER_R10, REGISTER_R8,  REGISTER_R9};

const char *system_call_name(int64_t number)
{
    return (uint64_t)number < G_N_ELEMENTS(table) ? table[number].name : NULL;
}

char *system_call_label(int64_t number)
{
    return system_call_name(number) ? g_strdup(system_call_name(number)) : g_strdup_printf("syscall_%" PRId64, number);
}

static const struct type *type_of_letter(char letter, struct arena *arena)
{
    if (letter == 's' || letter == 'p')
        return type_pointer_to(letter == 's' ? &type_char : &type_void, arena);
    return type_integer(letter == 'i' || letter == 'u' ? sizeof(int) : sizeof(long), letter == 'i' || letter == 'l');
}

static struct variable in_register(const char *name, const struct type *type, unsigned number, struct arena *arena)
{
    struct piece piece = piece_in_register(number, 0, sizeof(uint64_t), arena);
    return (struct variable){arena_strdup(arena, name), type, .location = location_new(&piece, 1, arena)};
}

struct system_call system_call_describe(int64_t number, struct arena *arena)
{
    bool is_known = system_call_name(number);
    g_auto(GStrv) words = g_strsplit(is_known ? table[number].parameters : "", " ", -1);
    size_t count = is_known ? g_strv_length(words) / 2 : G_N_ELEMENTS(argument_registers);
    struct variable *items = arena_new(arena, struct variable, count + 1);
    struct system_call call = {
        {items, count},
        {items + count, 1},
        .never_returns = number == SYS_exit || number == SYS_exit_group || number == SYS_rt_sigreturn,
        .replaces_program = number == SYS_execve || number == SYS_execveat,
    };
    for (size_t i = 0; i < count; i++) {
        char letter = *(is_known ? words[2 * i] : "");
        items[i] = in_register(is_known ? words[2 * i + 1] : argument_name(i, arena),
                               is_known ? type_of_letter(letter, arena) : NULL, argument_registers[i], arena);
        items[i].may_be_pointer = letter == 'z';
        call.texts |= (letter == 's') << i;
    }
    bool gives_address = number == SYS_mmap || number == SYS_mremap || number == SYS_brk || number == SYS_shmat;
    items[count] = in_register(NULL, gives_address ? NULL : type_integer(sizeof(long), true), REGISTER_RESULT, arena);
    if (call.never_returns)
        items[count].location = NULL;
    return call;
}
