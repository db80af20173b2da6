/* The words of the prompt: finding a command by its name or the start of it, completing, and help. */
#include <string.h>

#include "base/text.h"
#include "prompt/show.h"

#define BLANKS " \t"

struct word {
    const char *name;
    const char *alias;     /* or NULL */
    const char *arguments; /* in brackets if they may be left out; empty if there are none */
    const char *help;
    debug_action *run;
    const struct word *words; /* instead of `run` */
    bool repeats;
    bool takes_function;
};

static debug_action debug_help;

static const struct word info_words[] = {
    {"args", NULL, "", "the frame's arguments", .run = debug_info_args},
    {"breakpoints", NULL, "", "the breakpoints, and their hits", .run = debug_info_breakpoints},
    {"contexts", NULL, "", "the processes", .run = debug_info_contexts},
    {"locals", NULL, "", "the frame's local variables", .run = debug_info_locals},
    {"modules", NULL, "", "the code that is loaded", .run = debug_info_modules},
    {"registers", NULL, "", "the frame's registers", .run = debug_info_registers},
    {"threads", NULL, "", "the threads, and which are stopped", .run = debug_info_threads},
    {0},
};

static const struct word profile_words[] = {
    {"start", NULL, "[HZ]", "begin to sample stacks", .run = debug_profile_start},
    {"stop", NULL, "[FILE]", "write the samples: snag.data, or x.svg, x.folded...", .run = debug_profile_stop},
    {0},
};

static const struct word commands[] = {
    {"break", "b", "PROBE", "stop a thread there: parse if size > 9, parse.c:12", debug_break, .takes_function = true},
    {"tbreak", NULL, "PROBE", "the same, once", debug_tbreak, .takes_function = true},
    {"delete", "d", "[NUMBER...]", "remove those breakpoints, or all", .run = debug_delete},
    {"continue", "c", "", "run until the next stop; Ctrl-C suspends", debug_continue, .repeats = true},
    {"suspend", NULL, "[TID...]", "stop those threads, or all", .run = debug_suspend},
    {"resume", NULL, "[TID...]", "undo one suspension, without waiting for a stop", .run = debug_resume},
    {"stepi", "si", "[COUNT]", "run one instruction", debug_stepi, .repeats = true},
    {"step", "s", "[COUNT]", "run to another line, entering calls", debug_step, .repeats = true},
    {"next", "n", "[COUNT]", "run to another line, over calls", debug_next, .repeats = true},
    {"until", "u", "[[FILE:]LINE|*ADDRESS]", "run to there, or out of a loop", debug_until, .repeats = true},
    {"finish", NULL, "", "run until the frame returns", debug_finish, .repeats = true},
    {"backtrace", "bt", "[COUNT]", "show the stack", .run = debug_backtrace},
    {"frame", "f", "[NUMBER]", "select a frame", .run = debug_frame},
    {"up", NULL, "[COUNT]", "select the caller", debug_up, .repeats = true},
    {"down", NULL, "[COUNT]", "select the callee", debug_down, .repeats = true},
    {"list", "l", "", "show the source around the frame's line", .run = debug_list},
    {"thread", "t", "[TID]", "select a thread", .run = debug_thread},
    {"print", "p", "EXPRESSION", "show the value of a C expression", .run = debug_print},
    {"set", NULL, "NAME = VALUE", "change a variable", .run = debug_set},
    {"info", "i", .words = info_words},
    {"profile", .words = profile_words},
    {"detach", NULL, "", "let the target run on, and leave", .run = debug_detach},
    {"quit", "q", "", "the same, but a command that has not begun never does", .run = debug_quit},
    {"help", "h", "", "show this", .run = debug_help},
    {0},
};

static void show_help(struct debugger *debugger, const char *parent, const struct word *word)
{
    g_autofree char *usage = g_strdup_printf("%s%s%s %s", parent, *parent ? " " : "", word->name, word->arguments);
    show_note(debugger, "%-29s %-3s %s", usage, word->alias ?: "", word->help);
}

static bool debug_help(struct debugger *debugger, const char *argument G_GNUC_UNUSED, struct arena *arena G_GNUC_UNUSED,
                       GError **error G_GNUC_UNUSED)
{
    for (const struct word *word = commands; word->name; word++) {
        if (word->run)
            show_help(debugger, "", word);
        for (const struct word *inner = word->words; inner && inner->name; inner++)
            show_help(debugger, word->name, inner);
    }
    return true;
}

static GPtrArray *words_starting(const struct word *words, const char *prefix)
{
    GPtrArray *names = g_ptr_array_new_null_terminated(0, g_free, TRUE);
    for (const struct word *word = words; word->name; word++) {
        if (g_str_has_prefix(word->name, prefix))
            g_ptr_array_add(names, g_strdup(word->name));
    }
    return names;
}

/* Moves `*text` past the word and the blanks after it. */
static const struct word *take_word(const struct word *words, const char **text, GError **error)
{
    g_autofree char *typed = g_strndup(*text, strcspn(*text, BLANKS));
    *text += strlen(typed);
    *text += strspn(*text, BLANKS);
    g_autoptr(GPtrArray) names = words_starting(words, typed);
    for (const struct word *word = words; word->name; word++) {
        if (!strcmp(word->name, names->len == 1 ? names->pdata[0] : typed) || !g_strcmp0(word->alias, typed))
            return word;
    }
    g_autofree char *choices = names->len ? g_strjoinv(", ", (char **)names->pdata) : NULL;
    if (choices)
        error_set(error, STATUS_INVALID_ARGUMENT, "say which: %s", choices);
    else
        error_set(error, STATUS_INVALID_ARGUMENT, "unknown command '%s'; help lists them", typed);
    return NULL;
}

static const struct word *take_command(const char **text, GError **error)
{
    *text += strspn(*text, BLANKS);
    const struct word *word = take_word(commands, text, error);
    return word && word->words ? take_word(word->words, text, error) : word;
}

bool debugger_execute(struct debugger *debugger, const char *line, GError **error)
{
    auto_arena arena = {0};
    const char *text = g_strstrip(arena_strdup(&arena, line));
    if (!*text || *text == '#')
        return true;
    const struct word *word = take_command(&text, error);
    if (!word)
        return false;
    if (*text && !*word->arguments)
        return fail(error, STATUS_INVALID_ARGUMENT, "%s takes no argument, but got '%s'", word->name, text);
    if (!*text && g_ascii_isupper(*word->arguments))
        return fail(error, STATUS_INVALID_ARGUMENT, "write %s %s", word->name, word->arguments);
    debugger_catch_up(debugger);
    return word->run(debugger, text, &arena, error);
}

bool debugger_repeats(const char *line)
{
    const struct word *word = take_command(&line, NULL);
    return word && word->repeats;
}

GPtrArray *debugger_complete(struct debugger *debugger, const char *before, const char *prefix)
{
    before += strspn(before, BLANKS);
    if (!*before)
        return words_starting(commands, prefix);
    const struct word *word = take_word(commands, &before, NULL);
    if (word && word->words && !*before)
        return words_starting(word->words, prefix);

    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    if (!word || !word->takes_function || *before)
        return names;
    auto_arena arena = {0};
    struct rpc_complete_function complete = {.prefix = prefix};
    const struct rpc_reply *reply =
        client_call(debugger->client, (struct rpc_call){RPC_CALL_COMPLETE_FUNCTION, {&complete}}, &arena, NULL);
    for (size_t i = 0; reply && i < reply->complete_function_reply->names_count; i++)
        g_ptr_array_add(names, text_printable(reply->complete_function_reply->names[i]));
    return names;
}
