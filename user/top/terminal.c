#include "top/terminal.h"

#include <curses.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <term.h>

#include "top/guard.h"
#include "top/view.h"

#define CONTROL(letter) ((letter)&0x1f)

enum {
    ESCAPE_DELAY_MS = 50
};

static struct terminal_guard *guard;
static SCREEN *curses;
static int wake_fd = -1;
static atomic_bool must_stop, must_redraw;

void terminal_wake(void)
{
    eventfd_write(wake_fd, 1);
}

static void note_signal(int number)
{
    int saved = errno;
    if (number == SIGTSTP)
        must_stop = true;
    else
        must_redraw = true;
    terminal_wake();
    errno = saved;
}

static bool can_move_cursor(void)
{
    int status;
    if (setupterm(NULL, STDOUT_FILENO, &status) == ERR)
        return false;
    bool can = tigetstr("cup") != NULL;
    del_curterm(cur_term);
    return can;
}

bool terminal_claim(GError **error)
{
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return fail(error, STATUS_USAGE,
                    "top needs a terminal for its input and output; --batch prints tables instead");
    if (!can_move_cursor())
        return fail(error, STATUS_USAGE, "no screen can be drawn with TERM=%s; try TERM=xterm, or --batch",
                    g_getenv("TERM") ?: "");
    setlocale(LC_CTYPE, "");
    /* ncurses would take these for the size, and keep to it. */
    use_tioctl(TRUE);
    use_env(FALSE);
    wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wake_fd < 0)
        return fail_errno(error, "cannot prepare the screen");
    guard = terminal_guard_start(error);
    return guard;
}

void terminal_release(void)
{
    g_clear_pointer(&guard, terminal_guard_stop);
}

/* The delays that terminfo writes as $<N> are left out. */
static void arm_guard(void)
{
    g_autoptr(GString) undo = g_string_new(NULL);
    static const char *const names[] = {"sgr0", "rmkx", "cnorm", "rmcup"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        const char *text = tigetstr(names[i]) ?: "", *delay = strstr(text, "$<");
        g_string_append_len(undo, text, delay ? delay - text : -1);
    }
    terminal_guard_arm(guard, undo->str);
}

static void handle(int number, void (*handler)(int), struct sigaction *before)
{
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, before);
}

/*
 * ncurses leaves alone the signals that have handlers, and its own would draw from any thread. In raw mode the terminal
 * sends no signals, so Ctrl-Z cannot stop a target that shares snag's process group, and Ctrl-S is just a key.
 */
bool terminal_enter(void)
{
    handle(SIGTSTP, note_signal, NULL);
    handle(SIGWINCH, note_signal, NULL);
    handle(SIGCONT, note_signal, NULL);
    curses = newterm(NULL, stdout, stdin);
    if (!curses)
        return false;
    raw();
    noecho();
    nonl();
    arm_guard();
    keypad(stdscr, TRUE);
    nodelay(stdscr, TRUE);
    typeahead(-1);
    set_escdelay(ESCAPE_DELAY_MS);
    curs_set(0);
    return true;
}

void terminal_leave(void)
{
    endwin();
    terminal_guard_arm(guard, NULL);
    delscreen(curses);
    handle(SIGTSTP, SIG_DFL, NULL);
}

static void stop_for_job_control(void)
{
    endwin();
    terminal_guard_arm(guard, NULL);
    struct sigaction own;
    handle(SIGTSTP, SIG_DFL, &own);
    raise(SIGTSTP);
    sigaction(SIGTSTP, &own, NULL);
    must_redraw = true;
}

/* While snag was stopped, a shell may have had the terminal. */
static void start_afresh(void)
{
    reset_prog_mode();
    arm_guard();
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row && size.ws_col)
        resize_term(size.ws_row, size.ws_col);
    clearok(curscr, TRUE);
}

static int key_of_function(wint_t code)
{
    static const int keys[][2] = {
        {KEY_UP, VIEW_KEY_UP},           {KEY_DOWN, VIEW_KEY_DOWN},   {KEY_PPAGE, VIEW_KEY_PAGE_UP},
        {KEY_NPAGE, VIEW_KEY_PAGE_DOWN}, {KEY_HOME, VIEW_KEY_HOME},   {KEY_END, VIEW_KEY_END},
        {KEY_LEFT, VIEW_KEY_LEFT},       {KEY_RIGHT, VIEW_KEY_RIGHT}, {KEY_ENTER, VIEW_KEY_ENTER},
        {KEY_BACKSPACE, VIEW_KEY_ERASE},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
        if (keys[i][0] == (int)code)
            return keys[i][1];
    }
    return TERMINAL_NO_KEY;
}

static int key_of_character(wint_t character)
{
    switch (character) {
    case CONTROL('C'):
        return TERMINAL_END;
    case CONTROL('Z'):
        /* A shell takes the terminal back only when its own child stops, and a wrapper of snag may be a target. */
        if (getpgrp() == getpid())
            must_stop = true;
        return TERMINAL_NO_KEY;
    case CONTROL('L'):
        must_redraw = true;
        return TERMINAL_NO_KEY;
    case CONTROL('H'):
        return VIEW_KEY_ERASE;
    case '\n':
        return VIEW_KEY_ENTER;
    default:
        return character;
    }
}

int terminal_wait(void)
{
    if (atomic_exchange(&must_stop, false))
        stop_for_job_control();
    if (atomic_exchange(&must_redraw, false)) {
        start_afresh();
        return TERMINAL_NO_KEY;
    }
    refresh();
    wint_t code;
    int kind = get_wch(&code);
    if (kind != ERR)
        return kind == KEY_CODE_YES ? key_of_function(code) : key_of_character(code);
    struct pollfd fds[] = {{.fd = STDIN_FILENO, .events = POLLIN}, {.fd = wake_fd, .events = POLLIN}};
    poll(fds, G_N_ELEMENTS(fds), -1);
    eventfd_read(wake_fd, &(eventfd_t){0});
    return fds[0].revents & (POLLHUP | POLLERR | POLLNVAL) ? TERMINAL_END : TERMINAL_NO_KEY;
}
