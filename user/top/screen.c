#include "top/screen.h"

#include <signal.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/patience.h"
#include "top/paint.h"
#include "top/save.h"
#include "top/terminal.h"

#define LOG_PREFIX "snag: "

enum {
    MOST_KEPT_MESSAGES = 100,
    PATIENCE_POLL_US = 20000,
};

struct screen {
    struct screen_options options;
    GThread *thread;
    GAsyncQueue *messages; /* from the log */
    GAsyncQueue *goodbye;  /* gets one item, as the thread ends */
    GMutex lock;           /* of `newest` */
    GPtrArray *newest;     /* a window that has not been shown yet; or NULL */
    _Atomic bool is_closing;

    /* These are the thread's while it runs. */
    struct view view;
    GQueue kept_messages;
    unsigned forgotten_count;
    bool has_quit;
};

struct screen *screen_create(const struct screen_options *options, GError **error)
{
    if (!terminal_claim(error))
        return NULL;
    struct screen *screen = g_new(struct screen, 1);
    *screen = (struct screen){
        .options = *options, .messages = g_async_queue_new_full(g_free), .goodbye = g_async_queue_new()};
    g_mutex_init(&screen->lock);
    view_init(&screen->view, &options->query);
    return screen;
}

static GPtrArray *exchange_newest(struct screen *screen, GPtrArray *window)
{
    LOCK_SCOPE(&screen->lock);
    GPtrArray *before = screen->newest;
    screen->newest = window;
    return before;
}

void screen_show(struct screen *screen, GPtrArray *window)
{
    g_autoptr(GPtrArray) unseen G_GNUC_UNUSED = exchange_newest(screen, window);
    terminal_wake();
}

static void take_messages(struct screen *screen)
{
    for (char *line; (line = g_async_queue_try_pop(screen->messages));) {
        g_queue_push_tail(&screen->kept_messages, line);
        if (screen->kept_messages.length > MOST_KEPT_MESSAGES) {
            g_free(g_queue_pop_head(&screen->kept_messages));
            screen->forgotten_count++;
        }
    }
}

static void save(struct screen *screen)
{
    if (!screen->view.window) {
        log_note("there is nothing to save yet");
        return;
    }
    g_autofree char *path = g_strdup(screen->options.save_path) ?: window_fresh_path();
    g_autoptr(GError) error = NULL;
    if (window_save(screen->view.window, path, screen->options.all_frames, &error))
        log_note("saved to %s", path);
    else
        log_error(error);
}

/* Returns whether the user wants more. */
static bool take_turn(struct screen *screen)
{
    struct view *view = &screen->view;
    g_autoptr(GPtrArray) window = view->is_paused && view->window ? NULL : exchange_newest(screen, NULL);
    if (window)
        view_show(view, window);
    take_messages(screen);
    paint_view(view, g_queue_peek_tail(&screen->kept_messages));
    int key = terminal_wait();
    if (key == TERMINAL_NO_KEY || key == TERMINAL_END)
        return key == TERMINAL_NO_KEY;
    enum view_request request = view_press(view, key);
    if (request == VIEW_WANTS_SAVE)
        save(screen);
    return request != VIEW_WANTS_END;
}

static void *run(void *user)
{
    struct screen *screen = user;
    if (terminal_enter()) {
        paint_prepare_colours();
        while (!screen->is_closing && !screen->has_quit)
            screen->has_quit = !take_turn(screen);
        terminal_leave();
    } else {
        log_warning("ncurses cannot use this terminal; try --batch");
    }
    if (!screen->is_closing)
        kill(getpid(), SIGINT);
    g_async_queue_push(screen->goodbye, screen);
    return NULL;
}

void screen_open(struct screen *screen)
{
    log_divert(screen->messages);
    screen->thread = g_thread_new("snag-screen", run, screen);
}

/* As for any reader of snag's output, only SIGTERM, SIGHUP or a second Ctrl-C ends the wait. */
static bool wait_for_thread(struct screen *screen)
{
    screen->is_closing = true;
    terminal_wake();
    uint64_t began_ns = clock_now_ns();
    while (!g_async_queue_timeout_pop(screen->goodbye, PATIENCE_POLL_US)) {
        if (patience_now() == PATIENCE_SHORT && patience_is_stuck(began_ns))
            return false;
    }
    g_thread_join(screen->thread);
    return true;
}

static void repeat_messages(struct screen *screen)
{
    take_messages(screen);
    if (screen->forgotten_count)
        log_warning("earlier messages that are not repeated here: %u", screen->forgotten_count);
    for (char *line; (line = g_queue_pop_head(&screen->kept_messages)); g_free(line))
        log_note("%s", line + (g_str_has_prefix(line, LOG_PREFIX) ? strlen(LOG_PREFIX) : 0));
}

enum screen_end screen_close(struct screen *screen)
{
    bool has_ended = !screen->thread || wait_for_thread(screen);
    log_divert(NULL);
    /* The thread still uses all of it. */
    if (!has_ended)
        return SCREEN_STUCK;
    terminal_release();
    repeat_messages(screen);
    enum screen_end end = screen->has_quit ? SCREEN_QUIT : SCREEN_OUTLASTED;
    view_deinit(&screen->view);
    g_clear_pointer(&screen->newest, g_ptr_array_unref);
    g_async_queue_unref(screen->messages);
    g_async_queue_unref(screen->goodbye);
    g_mutex_clear(&screen->lock);
    g_free(screen);
    return end;
}
