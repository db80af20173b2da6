/* How far a debugger has got with stopping one thread, as a state machine without side effects. */
#pragma once

#include <stdbool.h>

enum thread_state {
    THREAD_RUNNING,
    THREAD_PURSUED, /* it runs, and the suspender is after it */
    THREAD_PARKED,  /* still pursued, but asleep where it can run no code of its own, so it counts as stopped */
    THREAD_CAUGHT,  /* the tracer holds it, and the stop has yet to be looked at */
    THREAD_WOKEN,   /* the same for one that was parked, and is still shown as it slept */
    THREAD_STOPPED, /* the tracer holds it, and it is shown where it is */
    THREAD_STATE_COUNT,
};

enum thread_input {
    INPUT_PURSUIT_BEGUN,
    INPUT_PARKED,
    INPUT_ESCAPED,     /* it is no longer where it was parked */
    INPUT_HIT,         /* a probe has stopped it, with a hold that is now the debugger's */
    INPUT_PURSUIT_WON, /* the pursuit has stopped it without a probe, has ended, and has handed its hold over */
    INPUT_LOOKED_AT,   /* its registers have been read */
    INPUT_RELEASED,    /* it is to run */
    INPUT_GONE,        /* it has ended, and its hold with it */
    THREAD_INPUT_COUNT,
};

/* What the owner of the state must do, in this order. */
enum thread_effects {
    EFFECT_END_PURSUIT = 1 << 0,
    EFFECT_FORGET_STOP = 1 << 1, /* what has been shown of the thread is out of date */
    EFFECT_RELEASE_HOLD = 1 << 2,
};

struct thread_transition {
    enum thread_state state;
    unsigned effects;
};

/* An input that cannot come in a state changes nothing. */
struct thread_transition thread_state_next(enum thread_state state, enum thread_input input);

static inline bool thread_state_is_pursued(enum thread_state state)
{
    return state == THREAD_PURSUED || state == THREAD_PARKED;
}

/* The debugger keeps exactly one of the tracer's holds, however deeply the thread is suspended. */
static inline bool thread_state_has_hold(enum thread_state state)
{
    return state == THREAD_CAUGHT || state == THREAD_WOKEN || state == THREAD_STOPPED;
}

/* Whether the thread has a stack and variables to show. */
static inline bool thread_state_is_shown(enum thread_state state)
{
    return state == THREAD_PARKED || state == THREAD_WOKEN || state == THREAD_STOPPED;
}
