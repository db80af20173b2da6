#include "output/assets.h"

#include "output/append.h"

#define FILE_OF_PAGE(name) ".incbin \"user/output/page/" name "\"\n"
#define EMBED(symbol, files) \
    __asm__(".pushsection .rodata\n.globl " #symbol "\n" #symbol ":\n" files ".byte 0\n.popsection")

// clang-format off
EMBED(page_markup, FILE_OF_PAGE("page.html"));
EMBED(page_style, FILE_OF_PAGE("page.css"));
EMBED(svg_modules, FILE_OF_PAGE("dom.js") FILE_OF_PAGE("search.js") FILE_OF_PAGE("svg.js"));
EMBED(page_modules,
      FILE_OF_PAGE("dom.js") FILE_OF_PAGE("search.js") FILE_OF_PAGE("amounts.js") FILE_OF_PAGE("profile.js")
      FILE_OF_PAGE("weights.js") FILE_OF_PAGE("branch.js") FILE_OF_PAGE("trunk.js") FILE_OF_PAGE("paint.js")
      FILE_OF_PAGE("flame_layout.js") FILE_OF_PAGE("flame.js") FILE_OF_PAGE("table.js") FILE_OF_PAGE("relatives.js")
      FILE_OF_PAGE("activity.js") FILE_OF_PAGE("timeline.js") FILE_OF_PAGE("heading.js") FILE_OF_PAGE("page.js"));
// clang-format on

extern const char svg_modules[], page_modules[];

static void append_joined(GString *out, const char *modules)
{
    append(out, "\"use strict\";\n");
    for (const char *line = modules, *end; *line; line = end + (*end == '\n')) {
        end = strchrnul(line, '\n');
        if (!strncmp(line, "import ", strlen("import ")))
            continue;
        if (!strncmp(line, "export ", strlen("export ")))
            line += strlen("export ");
        append_bytes(out, line, end - line);
        append(out, "\n");
    }
}

void assets_append_page_script(GString *out)
{
    append_joined(out, page_modules);
}

void assets_append_svg_script(GString *out)
{
    append_joined(out, svg_modules);
}
