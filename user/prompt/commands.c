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
    const char *details;      /* lines for `help COMMAND`, or NULL */
    bool moves;               /* it changes which threads run or are selected, and so cannot be applied to each */
    bool repeats;
    bool takes_function;
};

static debug_action debug_help, debug_thread_or_apply;

static const struct word info_words[] = {
    {"args", NULL, "", "the frame's arguments", .run = debug_info_args},
    {"breakpoints", NULL, "", "the breakpoints, and their hits", .run = debug_info_breakpoints},
    {"contexts", NULL, "", "the processes", .run = debug_info_contexts},
    {"frame", NULL, "", "where the frame is, and its caller", .run = debug_info_frame},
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
    {"break", "b", "PROBE", "stop a thread there: parse if size > 9, parse.c:12", debug_break, .takes_function = true,
     .details =
         "PROBE is a function, FILE:LINE, a LINE of this file, usdt:NAME, jit:NAME, py:NAME or signal:NAME.\n"
         "Only the thread that hits it stops. A crash stops its thread unasked.\n"
         "break signal:fatal stops at any signal that would end the process, and keeps every thread under ptrace."},
    {"tbreak", NULL, "PROBE", "the same, once", debug_tbreak, .takes_function = true},
    {"watch", NULL, "EXPRESSION", "stop after a write to it: watch p->limit if new > 9", debug_watch,
     .details =
         "It has 1 to 8 bytes, in all threads. Its address is worked out now, and stays when a local's frame ends.\n"
         "A condition can name old and new."},
    {"rwatch", "awatch", "EXPRESSION", "the same, after a read or a write", .run = debug_rwatch},
    {"dprintf", NULL, "PROBE,\"FORMAT\",VALUE...", "print there, and go on", debug_dprintf, .takes_function = true,
     .details = "For example: dprintf parse,\"%s has %d bytes\\n\",name,size\n"
                "Each hit stops its thread for a moment. snag trace --print stops nothing."},
    {"delete", "d", "[NUMBER...]", "remove those breakpoints, or all", .run = debug_delete},
    {"disable", "dis", "[NUMBER...]", "take them out of the target, but keep them", .run = debug_disable},
    {"enable", NULL, "[NUMBER...]", "put them back", .run = debug_enable},
    {"condition", NULL, "NUMBER [CONDITION]", "give a breakpoint another condition, or none", .run = debug_condition},
    {"ignore", NULL, "NUMBER COUNT", "let so many hits of it pass", .run = debug_ignore},
    {"continue", "c", "", "run until the next stop; Ctrl-C suspends", debug_continue, .moves = true, .repeats = true},
    {"suspend", NULL, "[TID...]", "stop those threads, or all", debug_suspend, .moves = true},
    {"resume", NULL, "[TID...]", "undo one suspension, without waiting for a stop", debug_resume, .moves = true},
    {"stepi", "si", "[COUNT]", "run one instruction", debug_stepi, .moves = true, .repeats = true},
    {"step", "s", "[COUNT]", "run to another line, entering calls", debug_step, .moves = true, .repeats = true},
    {"next", "n", "[COUNT]", "run to another line, over calls", debug_next, .moves = true, .repeats = true},
    {"until", "u", "[[FILE:]LINE|*ADDRESS]", "run to there, or out of a loop", debug_until, .moves = true,
     .repeats = true},
    {"finish", NULL, "", "run until the frame returns", debug_finish, .moves = true, .repeats = true},
    {"backtrace", "bt", "[full] [COUNT]", "show the stack; with full, its variables too", .run = debug_backtrace},
    {"frame", "f", "[NUMBER]", "select a frame", .run = debug_frame},
    {"up", NULL, "[COUNT]", "select the caller", debug_up, .repeats = true},
    {"down", NULL, "[COUNT]", "select the callee", debug_down, .repeats = true},
    {"list", "l", "[FUNCTION|LINE]", "show the source there, or around the frame's line", debug_list,
     .takes_function = true},
    {"disassemble", NULL, "[FUNCTION|ADDRESS]", "show a function's instructions", debug_disassemble,
     .takes_function = true},
    {"thread", "t", "[TID]", "select a thread", debug_thread_or_apply, .moves = true,
     .details = "thread apply all COMMAND, or thread apply TID... COMMAND, runs a command in each thread.\n"
                "One that is running is suspended until its turn has come."},
    {"print", "p", "EXPRESSION", "show the value of a C expression", debug_print,
     .details =
         "print/x shows integers in hexadecimal. The other formats are z (padded), d, u, o, t (binary), c and a.\n"
         "While no thread is stopped, an expression can name globals."},
    {"x", NULL, "ADDRESS", "show memory: x/4xg $sp, x/s name, x/5i $pc", debug_examine,
     .details = "After the slash come a count, a format (x z d u o t c a, f, s or i) and a unit (b h w g: 1, 2, 4 or 8 "
                "bytes)."},
    {"display", NULL, "[EXPRESSION]", "print it at each stop; takes print's formats", .run = debug_display},
    {"undisplay", NULL, "[NUMBER...]", "end those displays, or all", .run = debug_undisplay},
    {"ptype", NULL, "EXPRESSION|TYPE", "show a type with its members", .run = debug_ptype},
    {"whatis", NULL, "EXPRESSION", "show the name of its type", .run = debug_whatis},
    {"set", NULL, "NAME = VALUE", "change a variable", .run = debug_set},
    {"info", "i", .words = info_words},
    {"profile", .words = profile_words},
    {"detach", NULL, "", "let the target run on, and leave", debug_detach, .moves = true},
    {"quit", "q", "", "the same, but a command that has not begun never does", debug_quit, .moves = true},
    {"help", "h", "[COMMAND]", "show this, or more of one command", .run = debug_help},
    {0},
};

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
    g_autofree char *typed = g_strndup(*text, strcspn(*text, BLANKS "/"));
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
        error_set(error, STATUS_INVALID_ARGUMENT, "unknown %s '%s'; help lists them",
                  words == commands ? "command" : "word", typed);
    return NULL;
}

static const struct word *take_command(const char **text, GError **error)
{
    *text += strspn(*text, BLANKS);
    const struct word *word = take_word(commands, text, error);
    return word && word->words ? take_word(word->words, text, error) : word;
}

static void show_help(struct debugger *debugger, const char *parent, const struct word *word)
{
    g_autofree char *usage =
        g_strdup_printf("%s%s%s %s", parent, *parent ? " " : "", word->name, word->arguments ?: "");
    if (word->run)
        show_note(debugger, "%-32s %-6s %s", usage, word->alias ?: "", word->help);
    for (const struct word *inner = word->words; inner && inner->name; inner++)
        show_help(debugger, word->name, inner);
}

static bool debug_help(struct debugger *debugger, const char *argument, struct arena *arena G_GNUC_UNUSED,
                       GError **error)
{
    for (const struct word *word = commands; !*argument && word->name; word++)
        show_help(debugger, "", word);
    if (!*argument)
        return true;
    const struct word *word = take_word(commands, &argument, error);
    const char *parent = word && word->words && *argument ? word->name : "";
    if (!word || (*parent && !(word = take_word(word->words, &argument, error))))
        return false;
    show_help(debugger, parent, word);
    g_auto(GStrv) lines = g_strsplit(word->details ?: "", "\n", -1);
    for (char **line = lines; *line; line++)
        show_note(debugger, "%s", *line);
    return true;
}

static bool debug_thread_or_apply(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    if (!debugger_take_word(&argument, "apply"))
        return debug_thread(debugger, argument, arena, error);
    bool is_for_all = debugger_take_word(&argument, "all");
    const char *line = argument + (is_for_all ? 0 : strspn(argument, G_CSET_DIGITS BLANKS ","));
    if (!*line || (!is_for_all && line == argument))
        return fail(error, STATUS_INVALID_ARGUMENT, "write thread apply all COMMAND, or thread apply TID... COMMAND");
    const struct word *word = take_command(&(const char *){line}, error);
    if (word && word->moves)
        return fail(error, STATUS_INVALID_ARGUMENT, "%s cannot be applied to each thread", word->name);
    return word && debugger_visit_threads(debugger, arena_copy(arena, argument, line - argument), debugger_execute,
                                          line, error);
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
