/*
 * One HTML page that holds a profile and the script that shows it. The samples are written as they come, so a long
 * recording costs no memory; the frames and their names follow at the end. page/profile.js reads all three.
 */
#include "base/clock.h"
#include "output/assets.h"
#include "output/json.h"
#include "output/packed_numbers.h"
#include "output/palette.h"
#include "output/thread_list.h"
#include "output/writer.h"

struct page_writer {
    struct writer writer;
    bool is_inverted, all_frames;
    struct call_tree *tree;
    struct thread_list threads;
    struct packed_numbers *numbers; /* the list that is being written, or NULL */
    uint64_t wall_time_ns, last_time_ns;
    uint64_t sample_count, frame_count;
    unsigned levels_left; /* since the last frame of the walk */
};

static void begin_numbers(struct page_writer *page, const char *id)
{
    GString *out = page->writer.file->buffer;
    g_string_append_printf(out, "<script type=\"text/plain\" id=\"%s\">", id);
    page->numbers = packed_numbers_create(out);
}

static void end_numbers(struct page_writer *page)
{
    packed_numbers_finish(page->numbers);
    g_clear_pointer(&page->numbers, packed_numbers_destroy);
    append(page->writer.file->buffer, "</script>\n");
}

static char *digest_of_script(void)
{
    g_autoptr(GString) script = g_string_new(NULL);
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
    uint8_t digest[32];
    gsize size = sizeof digest;
    assets_append_page_script(script);
    g_checksum_update(checksum, (const guchar *)script->str, script->len);
    g_checksum_get_digest(checksum, digest, &size);
    return g_base64_encode(digest, size);
}

/* Names reach the document only as text. Even so, the policy lets no other script run, and nothing be fetched. */
static void begin_page(struct page_writer *page, const struct event *start)
{
    g_autofree char *digest = digest_of_script();
    page->wall_time_ns = start->start.wall_time_ns;
    page->last_time_ns = start->time_ns;
    g_string_append_printf(page->writer.file->buffer,
                           "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
                           "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
                           "style-src 'unsafe-inline'; script-src 'sha256-%s'\">\n<style>\n%s</style>\n%s",
                           digest, page_style, page_markup);
    begin_numbers(page, "sample-data");
}

static void write_sample(struct page_writer *page, const struct event *sample, const struct call_node *node)
{
    packed_numbers_add(page->numbers, node->id);
    packed_numbers_add(page->numbers, thread_list_add(&page->threads, &sample->thread));
    packed_numbers_add_signed(page->numbers, (int64_t)(sample->time_ns - page->last_time_ns));
    packed_numbers_add(page->numbers, sample->weight);
    page->last_time_ns = sample->time_ns;
    page->sample_count++;
}

static void enter_frame(const struct call_node *node, void *data)
{
    struct page_writer *page = data;
    packed_numbers_add(page->numbers, page->levels_left);
    packed_numbers_add(page->numbers, node->label->id);
    packed_numbers_add(page->numbers, node->id);
    packed_numbers_add(page->numbers, node->payer && node->payer != node ? node->payer->id : 0);
    page->levels_left = 0;
    page->frame_count++;
    output_file_spill(page->writer.file);
}

static void leave_frame(const struct call_node *node G_GNUC_UNUSED, void *page)
{
    ((struct page_writer *)page)->levels_left++;
}

/* A script element ends at "</script", whatever it is in the middle of, so no string may have a "<". */
static void append_text(GString *out, const char *text)
{
    size_t start = out->len;
    json_append_string(out, text);
    if (!strchr(out->str + start, '<'))
        return;
    g_auto(GStrv) parts = g_strsplit(out->str + start, "<", -1);
    g_autofree char *escaped = g_strjoinv("\\u003c", parts);
    append(g_string_truncate(out, start), escaped);
}

static void append_colour(GString *out, struct colour colour)
{
    g_string_append_printf(out, "[%d,%d,%d]", colour.hue, colour.saturation, colour.lightness);
}

static void write_labels(const struct page_writer *page)
{
    GString *out = page->writer.file->buffer;
    append(json_key(out, "families"), "[");
    for (size_t i = 0; i < FAMILY_COUNT; i++) {
        g_string_append_printf(out, "%s{\"name\":\"%s\"", i ? "," : "", family_swatches[i].name);
        append_colour(json_key(out, "colour"), family_swatches[i].colour);
        append(out, "}");
    }
    append(out, "],\"labels\":[");
    const GPtrArray *labels = call_tree_labels(page->tree);
    for (size_t i = 0; i < labels->len; i++) {
        const struct call_label *label = labels->pdata[i];
        const char *texts[] = {label->name, label->module, label->file};
        append(out, i ? ",\n[" : "\n[");
        for (size_t j = 0; j < G_N_ELEMENTS(texts); j++) {
            append_text(out, texts[j]);
            append(out, ",");
        }
        g_string_append_printf(out, "%d,", palette_family(label));
        append_colour(out, palette_colour(label));
        append(out, "]");
        output_file_spill(page->writer.file);
    }
    append(out, "]");
}

static void write_threads(const struct page_writer *page)
{
    GString *out = json_key(page->writer.file->buffer, "threads");
    append(out, "[");
    for (size_t i = 0; i < thread_list_count(&page->threads); i++) {
        g_autofree char *name = thread_list_name(&page->threads, i);
        append(out, i ? "," : "");
        append_text(out, name);
    }
    append(out, "]");
}

static void append_tallies(GString *out, const struct tally *tallies, size_t count)
{
    append(out, "[");
    for (size_t i = 0; i < count; i++) {
        append(out, i ? ",[" : "[");
        append_text(out, tallies[i].what);
        append(out, ",");
        append_unsigned(out, tallies[i].count);
        append(out, "]");
    }
    append(out, "]");
}

static void write_description(const struct page_writer *page, const struct summary_event *summary)
{
    static const char *const kinds[] = {
        [PROFILE_NONE] = "calls",    [PROFILE_CPU] = "cpu",   [PROFILE_OFF_CPU] = "off-cpu", [PROFILE_CALLS] = "calls",
        [PROFILE_WEIGHT] = "weight", [PROFILE_HEAP] = "heap", [PROFILE_WALL] = "wall"};
    GString *out = page->writer.file->buffer;
    const struct measure *measure = call_tree_measure(page->tree);
    append(out, "<script type=\"application/json\" id=\"description\">{\"title\":");
    append_text(out, call_tree_command_line(page->tree));
    append_text(json_key(out, "kind"), kinds[measure->profile]);
    append_text(json_key(out, "unit"), measure->unit);
    append_unsigned(json_key(out, "periodNs"), measure->period_ns);
    append_unsigned(json_key(out, "startedMs"), page->wall_time_ns / NS_PER_MS);
    append(json_key(out, "isInverted"), page->is_inverted ? "true" : "false");
    append(json_key(out, "allFrames"), page->all_frames ? "true" : "false");
    append_unsigned(json_key(out, "sampleCount"), page->sample_count);
    append_unsigned(json_key(out, "frameCount"), page->frame_count);
    append_unsigned(json_key(out, "lost"), summary->lost);
    append_tallies(json_key(out, "incomplete"), summary->incomplete, summary->incomplete_count);
    append_tallies(json_key(out, "troubles"), summary->troubles, summary->trouble_count);
    write_threads(page);
    write_labels(page);
    append(out, "}</script>\n");
}

static void end_page(struct page_writer *page, const struct summary_event *summary)
{
    GString *out = page->writer.file->buffer;
    end_numbers(page);
    begin_numbers(page, "frame-data");
    call_tree_walk(page->tree, call_tree_finish(page->tree), enter_frame, leave_frame, page);
    end_numbers(page);
    write_description(page, summary);
    append(out, "<script>");
    assets_append_page_script(out);
    append(out, "</script>\n");
}

static void write_event(struct writer *writer, const struct event *event)
{
    struct page_writer *page = (struct page_writer *)writer;
    const struct call_node *node = call_tree_add(page->tree, SIDE_NEW, event);
    if (event->kind == EVENT_START)
        begin_page(page, event);
    else if (event->kind == EVENT_SAMPLE)
        write_sample(page, event, node);
    else if (event->kind == EVENT_SUMMARY)
        end_page(page, &event->summary);
}

static void destroy(struct writer *writer)
{
    struct page_writer *page = (struct page_writer *)writer;
    g_clear_pointer(&page->numbers, packed_numbers_destroy);
    call_tree_destroy(page->tree);
    thread_list_clear(&page->threads);
    g_free(page);
}

struct writer *page_writer_create(const struct output_options *options)
{
    struct call_tree_options shape = {.with_commands = true,
                                      .by_thread = options->by_thread,
                                      .with_modules = true,
                                      .with_inlining = true,
                                      .folds = !options->all_frames};
    struct page_writer *page = g_new(struct page_writer, 1);
    *page = (struct page_writer){
        .writer = {.write = write_event, .destroy = destroy},
        .is_inverted = options->view.is_inverted,
        .all_frames = options->all_frames,
        .tree = call_tree_create(&shape),
    };
    return &page->writer;
}
