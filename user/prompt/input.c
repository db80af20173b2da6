/* Reading commands, from a terminal or a script. The main context runs on while nothing is typed. */
#include <glib-unix.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <wchar.h>

#include <editline/readline.h>

#include "base/log.h"
#include "prompt/show.h"

#define PROMPT "(snag) "
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
    HISTORY_LINES = 1000,
    MAX_LINE = 64 << 10,
    OUTPUT_PAUSE_US = 1000,
};

/* libedit's callbacks take no argument. */
static struct {
    struct debugger *debugger;
    int fd;
    bool is_terminal;
    unsigned noted_hits;
    GPtrArray *completions;
} prompt;

static bool flush(struct debugger *debugger)
{
    /* The failure stays in the file, to be reported at the end. */
    bool flushed = output_file_flush_in_order(debugger->out, NULL);
    debugger->leaving |= !flushed;
    return flushed;
}

bool debugger_run_line(struct debugger *debugger, const char *line)
{
    g_autoptr(GError) error = NULL;
    debugger->interrupted = false;
    bool succeeded = debugger_execute(debugger, line, &error);
    if (flush(debugger) && !succeeded)
        log_error(error);
    debugger->leaving |= !succeeded && !client_check(debugger->client, NULL);
    return succeeded;
}

/* A thread of a live program waits meanwhile, so the person at the prompt has to know. */
static void note_hits(struct debugger *debugger)
{
    unsigned count = debugger->hits.length;
    if (prompt.is_terminal && count > prompt.noted_hits)
        show_note(debugger, "%u thread%s at a breakpoint; continue goes there", count, count > 1 ? "s wait" : " waits");
    prompt.noted_hits = count;
}

/* libedit writes to the terminal by itself, so its prompt could overtake the output. */
static void await_output(struct debugger *debugger)
{
    while (isatty(debugger->out->fd) && output_file_backlog(debugger->out) && !debugger->leaving) {
        if (!g_main_context_iteration(NULL, FALSE))
            g_usleep(OUTPUT_PAUSE_US);
    }
}

static void show_news(struct debugger *debugger)
{
    debugger_catch_up(debugger);
    note_hits(debugger);
    if (!debugger->out->buffer->len)
        return;
    if (prompt.is_terminal)
        fputs("\n", stderr);
    flush(debugger);
    if (!prompt.is_terminal)
        return;
    await_output(debugger);
    rl_forced_update_display();
}

static gboolean on_input(int fd G_GNUC_UNUSED, GIOCondition condition G_GNUC_UNUSED, void *user)
{
    *(unsigned *)user = 0;
    return G_SOURCE_REMOVE;
}

/* EOF at the end of the input, for Ctrl-C, and when the debugger leaves. */
static int read_byte(void)
{
    struct debugger *debugger = prompt.debugger;
    unsigned watch = g_unix_fd_add(prompt.fd, G_IO_IN, on_input, &watch);
    for (show_news(debugger); watch; show_news(debugger)) {
        if (debugger->interrupted || debugger->leaving || !client_check(debugger->client, NULL)) {
            g_source_remove(watch);
            return EOF;
        }
        g_main_context_iteration(NULL, TRUE);
    }
    unsigned char byte;
    return read(prompt.fd, &byte, 1) == 1 ? byte : EOF;
}

static int read_character(FILE *stream G_GNUC_UNUSED)
{
    mbstate_t state = {0};
    for (int byte; (byte = read_byte()) != EOF;) {
        wchar_t character;
        size_t length = mbrtowc(&character, &(char){byte}, 1, &state);
        if (length <= 1)
            return character;
        if (length == (size_t)-1)
            state = (mbstate_t){0};
    }
    return EOF;
}

static char *next_completion(const char *prefix G_GNUC_UNUSED, int index)
{
    return (unsigned)index < prompt.completions->len ? strdup(prompt.completions->pdata[index]) : NULL;
}

static char **complete(const char *prefix, int start, int end G_GNUC_UNUSED)
{
    g_autofree char *before = g_strndup(rl_line_buffer, start);
    g_autoptr(GPtrArray) completions = debugger_complete(prompt.debugger, before, prefix);
    prompt.completions = completions;
    rl_attempted_completion_over = 1;
    return rl_completion_matches(prefix, next_completion);
}

/* NULL where the home is another user's, as it can be under sudo: root must not write where they point. */
static char *history_path(void)
{
    struct stat home;
    bool is_own = stat(g_get_home_dir(), &home) == 0 && home.st_uid == geteuid();
    return is_own ? g_build_filename(g_get_home_dir(), ".snag_history", NULL) : NULL;
}

static void read_terminal(struct debugger *debugger)
{
    static char word_breaks[] = " \t";
    setlocale(LC_CTYPE, "");
    rl_readline_name = "snag";
    rl_outstream = isatty(STDOUT_FILENO) ? stdout : stderr;
    rl_catch_signals = 0;
    rl_getc_function = read_character;
    rl_attempted_completion_function = complete;
    rl_basic_word_break_characters = rl_completer_word_break_characters = word_breaks;
    using_history();
    stifle_history(HISTORY_LINES);
    g_autofree char *history = history_path();
    if (history)
        read_history(history);

    g_autofree char *last = g_strdup("");
    while (!debugger->leaving) {
        prompt.noted_hits = 0;
        note_hits(debugger);
        flush(debugger);
        await_output(debugger);
        debugger->interrupted = false;
        g_autofree char *line = readline(PROMPT);
        if (!line || debugger->interrupted || debugger->leaving) {
            fputs("\n", rl_outstream);
            debugger->leaving |= !debugger->interrupted;
        } else if (*g_strstrip(line)) {
            add_history(line);
            g_free(last);
            last = g_steal_pointer(&line);
            debugger_run_line(debugger, last);
        } else if (debugger_repeats(last)) {
            debugger_run_line(debugger, last);
        }
    }
    if (history)
        write_history(history);
}

static bool read_script(struct debugger *debugger)
{
    bool succeeded = true;
    g_autoptr(GString) line = g_string_new(NULL);
    for (int byte = 0; byte != EOF && !debugger->leaving; g_string_truncate(line, 0)) {
        debugger->interrupted = false;
        while ((byte = read_byte()) != EOF && byte != '\n' && byte && line->len < MAX_LINE)
            g_string_append_c(line, byte);
        if (byte != EOF && byte != '\n') {
            log_note("the commands are not lines of text of up to %d bytes", MAX_LINE);
            return false;
        }
        if (debugger->interrupted || debugger->leaving)
            break;
        size_t mark = g_str_has_prefix(line->str, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
        succeeded &= debugger_run_line(debugger, line->str + mark);
    }
    return succeeded;
}

bool debugger_read_commands(struct debugger *debugger, int fd)
{
    prompt.debugger = debugger;
    prompt.fd = fd;
    prompt.is_terminal = isatty(fd);
    if (!prompt.is_terminal)
        return read_script(debugger);
    read_terminal(debugger);
    return true;
}
