#include "output/palette.h"

const struct swatch family_swatches[FAMILY_COUNT] = {
    [FAMILY_PYTHON] = {"Python", {207, 80, 72}},        [FAMILY_JAVA] = {"Java", {115, 45, 66}},
    [FAMILY_JAVASCRIPT] = {"JavaScript", {56, 85, 62}}, [FAMILY_JIT] = {"JIT", {170, 55, 60}},
    [FAMILY_NATIVE] = {"native", {22, 90, 70}},         [FAMILY_INLINED] = {"inlined", {27, 90, 83}},
    [FAMILY_KERNEL] = {"kernel", {275, 55, 79}},        [FAMILY_TRUNCATED] = {"truncated", {0, 0, 70}},
    [FAMILY_THREAD] = {"thread", {0, 0, 88}},
};

enum code_family palette_family(const struct call_label *label)
{
    static const enum code_family by_language[] = {
        [LANGUAGE_PYTHON] = FAMILY_PYTHON, [LANGUAGE_JAVA] = FAMILY_JAVA, [LANGUAGE_JAVASCRIPT] = FAMILY_JAVASCRIPT};
    static const enum code_family by_kind[] = {[FRAME_NATIVE] = FAMILY_NATIVE,
                                               [FRAME_KERNEL] = FAMILY_KERNEL,
                                               [FRAME_JIT] = FAMILY_JIT,
                                               [FRAME_TRUNCATED] = FAMILY_TRUNCATED};
    if (label->is_thread)
        return FAMILY_THREAD;
    if (label->language)
        return by_language[label->language];
    return label->inlined && label->kind == FRAME_NATIVE ? FAMILY_INLINED : by_kind[label->kind];
}

struct colour palette_colour(const struct call_label *label)
{
    struct colour colour = family_swatches[palette_family(label)].colour;
    if (!colour.saturation)
        return colour;
    guint hash = g_str_hash(label->name) * 2654435761u;
    colour.hue += (int)(hash >> 29) - 4;
    colour.lightness += (int)(hash >> 20 & 7) - 3;
    return colour;
}
