#include "symbols/usdt.h"

#include "symbols/binary_parts.h"
#include "symbols/sections.h"

enum {
    NOTE_TYPE_PROBE = 3
};

/* `base` is where .stapsdt.base is now, or 0. Each note says where it was, in case the file was moved since. */
static void add_note(GArray *notes, struct cursor body, uint64_t base)
{
    struct usdt_note note = {.address = cursor_u64(&body)};
    uint64_t linked_base = cursor_u64(&body);
    note.semaphore = cursor_u64(&body);
    note.provider = cursor_string(&body);
    note.name = cursor_string(&body);
    note.arguments = cursor_string(&body);
    /* A probe in code that the linker discarded keeps its note, without an address. */
    if (body.failed || !note.address)
        return;
    uint64_t shift = base && linked_base ? base - linked_base : 0;
    note.address += shift;
    if (note.semaphore)
        note.semaphore += shift;
    g_array_append_val(notes, note);
}

static void *load_notes(struct binary *binary)
{
    static const char owner[] = "stapsdt";
    GArray *notes = g_array_new(false, false, sizeof(struct usdt_note));
    GElf_Shdr header;
    uint64_t base = section_named(binary->elf, ".stapsdt.base", &header) ? header.sh_addr : 0;
    Elf_Data *data = elf_getdata(section_named(binary->elf, ".note.stapsdt", &header), NULL);
    GElf_Nhdr note;
    for (size_t at = 0, name, body; data && (at = gelf_getnote(data, at, &note, &name, &body));) {
        const char *bytes = data->d_buf;
        if (note.n_type == NOTE_TYPE_PROBE && note.n_namesz == sizeof owner &&
            memcmp(bytes + name, owner, sizeof owner) == 0)
            add_note(notes, cursor_over(bytes + body, note.n_descsz), base);
    }
    return notes;
}

const struct usdt_note *binary_usdt_notes(struct binary *binary, size_t *count)
{
    static const char key;
    GArray *notes = binary_cached(binary, &key, load_notes, (GDestroyNotify)g_array_unref);
    *count = notes->len;
    return (const struct usdt_note *)notes->data;
}
