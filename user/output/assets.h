/* The files of page/, which are built into snag as they are, so that building it needs no tool for JavaScript. */
#pragma once

#include <glib.h>

extern const char page_markup[], page_style[];

/*
 * Each script is several modules, joined into one by leaving out `import` and `export`. So an import takes one line,
 * names are unique among all modules, and each module is listed in assets.c after those that it needs as it loads.
 */
void assets_append_page_script(GString *out);
void assets_append_svg_script(GString *out);
