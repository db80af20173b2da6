#include "base/log.h"

#include <stdio.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/spool.h"
#include "base/text.h"

#define ERASE_LINE "\r\033[K"

enum {
    MAX_BACKLOG_BYTES = 1 << 20,
    MAX_KEPT_WARNINGS = 1024,
};

static int progress_is_showing;
static struct spool *spool;
static unsigned dropped_count;

static GAsyncQueue *kept_warnings;
static GAsyncQueue *diverted_lines;
static GMutex diversion_lock;

void log_keep_warnings(void)
{
    if (!kept_warnings)
        kept_warnings = g_async_queue_new();
}

char *log_take_warning(void)
{
    return kept_warnings ? g_async_queue_try_pop(kept_warnings) : NULL;
}

static void keep_warning(const char *message)
{
    if (!kept_warnings)
        return;
    if (g_async_queue_length(kept_warnings) >= MAX_KEPT_WARNINGS)
        g_free(log_take_warning());
    g_async_queue_push(kept_warnings, g_strdup(message));
}

void log_spool(void)
{
    if (!spool)
        spool = spool_create(STDERR_FILENO);
}

static void tell_of_dropped(void)
{
    unsigned count = __atomic_exchange_n(&dropped_count, 0, __ATOMIC_RELAXED);
    if (!count)
        return;
    g_autofree char *line = g_strdup_printf("snag: warning: messages dropped while stderr was not read: %u\n", count);
    spool_add(spool, line, strlen(line));
}

void log_drain(void)
{
    if (!spool)
        return;
    tell_of_dropped();
    spool_drain(spool);
}

static void write_line(const GString *line)
{
    if (!spool) {
        fputs(line->str, stderr);
    } else if (spool_backlog(spool) > MAX_BACKLOG_BYTES) {
        __atomic_add_fetch(&dropped_count, 1, __ATOMIC_RELAXED);
    } else {
        tell_of_dropped();
        spool_add(spool, line->str, line->len);
        spool_wait_briefly(spool);
    }
}

void log_divert(GAsyncQueue *lines)
{
    LOCK_SCOPE(&diversion_lock);
    diverted_lines = lines;
}

static bool divert(const char *prefix, const char *message, bool is_progress)
{
    LOCK_SCOPE(&diversion_lock);
    if (!diverted_lines || is_progress)
        return diverted_lines;
    g_autofree char *printable = text_printable(message);
    if (g_async_queue_length(diverted_lines) < MAX_KEPT_WARNINGS)
        g_async_queue_push(diverted_lines, g_strconcat(prefix, printable, NULL));
    else
        __atomic_add_fetch(&dropped_count, 1, __ATOMIC_RELAXED);
    return true;
}

static void print_line(const char *prefix, const char *message, bool is_progress)
{
    if (divert(prefix, message, is_progress))
        return;
    bool erase = __atomic_exchange_n(&progress_is_showing, is_progress, __ATOMIC_RELAXED);
    g_autoptr(GString) line = g_string_new(erase ? ERASE_LINE : "");
    g_string_append(line, prefix);
    text_append_printable(line, message, -1);
    g_string_append(line, is_progress ? "" : "\n");
    write_line(line);
}

static G_GNUC_PRINTF(3, 0) void print_formatted(const char *prefix, bool is_progress, const char *format, va_list list)
{
    g_autofree char *message = g_strdup_vprintf(format, list);
    print_line(prefix, message, is_progress);
}

void log_note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_formatted("snag: ", false, format, arguments);
    va_end(arguments);
}

static G_GNUC_PRINTF(1, 0) void warn(const char *format, va_list list)
{
    g_autofree char *message = g_strdup_vprintf(format, list);
    print_line("snag: warning: ", message, false);
    keep_warning(message);
}

void log_warning(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    warn(format, arguments);
    va_end(arguments);
}

void log_warning_once(bool *has_warned, const char *format, ...)
{
    if (*has_warned)
        return;
    *has_warned = true;
    va_list arguments;
    va_start(arguments, format);
    warn(format, arguments);
    va_end(arguments);
}

void log_error(const GError *error)
{
    /* A continuation is indented, so a newline inside a name cannot pass for a message of its own. */
    g_auto(GStrv) lines = g_strsplit(error->message, "\n  ", -1);
    for (size_t i = 0; lines[i]; i++)
        print_line(i ? "  " : "snag: ", lines[i], false);
}

void log_setback(const GError *error)
{
    log_error(error);
    keep_warning(error->message);
}

void log_progress(const char *format, ...)
{
    if (!isatty(STDERR_FILENO))
        return;
    va_list arguments;
    va_start(arguments, format);
    print_formatted("snag: ", true, format, arguments);
    va_end(arguments);
}
