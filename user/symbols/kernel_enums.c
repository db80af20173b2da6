#include "symbols/kernel_enums.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

#include "bpf/shared.h"
#include "symbols/location.h"

enum {
    LAST_PUBLIC_ERROR = 255
};

static struct type enum_of(const char *name, GArray *all)
{
    size_t count = all->len;
    return (struct type){TYPE_ENUM,
                         name,
                         sizeof(int),
                         sizeof(int),
                         .is_signed = true,
                         .count = count,
                         .enumerators = (void *)g_array_free(all, false)};
}

static void add_name(GArray *all, const char *name, int value)
{
    g_array_append_vals(all, &(struct enumerator){g_intern_string(name), value}, 1);
}

static const struct type *type_of_errors(void)
{
    /* With these the kernel restarts a call, or makes it fail with EINTR. The program never sees them. */
    static const struct enumerator restarts[] = {
        {"ERESTARTSYS", 512}, {"ERESTARTNOINTR", 513}, {"ERESTARTNOHAND", 514}, {"ERESTART_RESTARTBLOCK", 516}};
    static struct type type;
    if (type.count)
        return &type;
    GArray *all = g_array_new(false, false, sizeof(struct enumerator));
    for (int number = 1; number <= LAST_PUBLIC_ERROR; number++) {
        if (strerrorname_np(number))
            add_name(all, strerrorname_np(number), number);
    }
    add_name(all, "EWOULDBLOCK", EWOULDBLOCK);
    type = enum_of("errno", g_array_append_vals(all, restarts, G_N_ELEMENTS(restarts)));
    return &type;
}

const struct type *type_of_signals(void)
{
    static struct type type;
    if (type.count)
        return &type;
    GArray *all = g_array_new(false, false, sizeof(struct enumerator));
    for (int number = 1; number <= SIGNAL_COUNT; number++) {
        g_autofree char *name =
            sigabbrev_np(number) ? g_strconcat("SIG", sigabbrev_np(number), NULL) : g_strdup_printf("SIG%d", number);
        add_name(all, number == SIGIO ? "SIGIO" : name, number);
    }
    type = enum_of("signal", all);
    return &type;
}

struct variables variables_of_signal(struct arena *arena)
{
    struct variable all[] = {
        [SIGNAL_NUMBER] = {"signal", .type = type_of_signals()},
        [SIGNAL_CODE] = {"code", .type = type_integer(sizeof(int), true)},
        [SIGNAL_ADDRESS] = {"address", .type = type_pointer_to(&type_void, arena)},
        [SIGNAL_SENDER] = {"sender", .type = type_integer(sizeof(int), true)},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(all); i++)
        all[i].location = location_of_argument(i, arena);
    return (struct variables){arena_copy(arena, all, sizeof all), G_N_ELEMENTS(all)};
}

struct variable variable_of_error(struct arena *arena)
{
    g_autoptr(GArray) code = code_new();
    code_emit(code, OP_REGISTER, REGISTER_RESULT, 0);
    code_op(code, OP_NEGATE);
    code_emit(code, OP_PICK, 0, 0);
    code_apply(code, OP_LESS, MAX_ERROR_NUMBER + 1);
    code_op(code, OP_MULTIPLY);
    return (struct variable){"errno", type_of_errors(),
                             .location = location_of_code(PIECE_COMPUTED, code, sizeof(uint64_t), arena)};
}
