/* The colours of frames, which are the same in the flame graph and on the page. */
#pragma once

#include "output/call_tree.h"

struct colour {
    int hue, saturation, lightness;
};

/* In the order of a legend. */
enum code_family {
    FAMILY_PYTHON,
    FAMILY_JAVA,
    FAMILY_JAVASCRIPT,
    FAMILY_JIT,
    FAMILY_NATIVE,
    FAMILY_INLINED,
    FAMILY_KERNEL,
    FAMILY_TRUNCATED,
    FAMILY_THREAD, /* not code, and in no legend */
    FAMILY_COUNT,
};

struct swatch {
    const char *name;
    struct colour colour;
};

extern const struct swatch family_swatches[FAMILY_COUNT];

enum code_family palette_family(const struct call_label *label);

/* A shade of the family's colour. Shades tell neighbours apart, and a function has the same one in every graph. */
struct colour palette_colour(const struct call_label *label);
