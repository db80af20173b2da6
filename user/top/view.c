#include "top/view.h"

enum {
    LONGEST_FILTER = 200
};

void view_init(struct view *view, const struct ranking_query *query)
{
    *view = (struct view){
        .grouping = query->grouping,
        .ordering = query->ordering,
        .filter = g_string_new(query->filter),
        .chain = g_ptr_array_new_with_free_func(g_free),
        .page_size = 1,
    };
}

void view_deinit(struct view *view)
{
    g_clear_pointer(&view->ranking, ranking_destroy);
    g_clear_pointer(&view->window, g_ptr_array_unref);
    g_string_free(view->filter, TRUE);
    g_ptr_array_unref(view->chain);
    g_free(view->followed);
}

static size_t row_count(const struct view *view)
{
    return view->ranking ? view->ranking->rows->len : 0;
}

static const struct ranked_row *row_at(const struct view *view, size_t index)
{
    return view->ranking->rows->pdata[index];
}

static void rank(struct view *view)
{
    if (!view->window)
        return;
    struct ranking_query query = {view->grouping, view->ordering, view->chain->len ? NULL : view->filter->str,
                                  view->chain};
    g_clear_pointer(&view->ranking, ranking_destroy);
    view->ranking = ranking_create(view->window, &query);
    for (size_t i = 0; view->followed && i < row_count(view); i++) {
        if (subject_equal(&row_at(view, i)->subject, view->followed))
            view->selected = i;
    }
    view->selected = MIN(view->selected, MAX(row_count(view), 1) - 1);
}

/* Takes `followed` over. With NULL, the first row is selected. */
static void rank_anew(struct view *view, struct subject *followed)
{
    g_free(view->followed);
    view->followed = followed;
    view->selected = view->first = 0;
    rank(view);
}

void view_show(struct view *view, GPtrArray *window)
{
    g_autoptr(GPtrArray) before G_GNUC_UNUSED = view->window;
    view->window = g_ptr_array_ref(window);
    rank(view);
}

void view_fit(struct view *view, size_t page_size)
{
    view->page_size = MAX(page_size, 1);
    size_t last_first = row_count(view) - MIN(row_count(view), view->page_size);
    view->first = MIN(MIN(view->first, last_first), view->selected);
    if (view->selected >= view->first + view->page_size)
        view->first = view->selected + 1 - view->page_size;
}

/* The selection follows its function as rows move, except in the first row, where the hottest stays in sight. */
static void move_by(struct view *view, ptrdiff_t rows)
{
    if (!row_count(view))
        return;
    view->selected = CLAMP((ptrdiff_t)view->selected + rows, 0, (ptrdiff_t)row_count(view) - 1);
    g_free(view->followed);
    view->followed = view->selected ? subject_copy(&row_at(view, view->selected)->subject) : NULL;
}

static void open_callers(struct view *view)
{
    if (!row_count(view) || row_at(view, view->selected)->is_root)
        return;
    g_ptr_array_add(view->chain, subject_copy(&row_at(view, view->selected)->subject));
    rank_anew(view, NULL);
}

static void go_back(struct view *view)
{
    if (view->chain->len) {
        rank_anew(view, g_ptr_array_steal_index(view->chain, view->chain->len - 1));
    } else if (view->filter->len) {
        g_string_truncate(view->filter, 0);
        rank_anew(view, NULL);
    }
}

static void list_functions(struct view *view)
{
    g_ptr_array_set_size(view->chain, 0);
    rank_anew(view, NULL);
}

static void edit_filter(struct view *view, int key)
{
    GString *filter = view->filter;
    if (key == VIEW_KEY_ESCAPE)
        g_string_truncate(filter, 0);
    else if (key == VIEW_KEY_ERASE && filter->len)
        g_string_truncate(filter, g_utf8_prev_char(filter->str + filter->len) - filter->str);
    else if (key > 0 && g_unichar_isprint(key) && filter->len < LONGEST_FILTER)
        g_string_append_unichar(filter, key);
    view->is_typing = key != VIEW_KEY_ENTER && key != VIEW_KEY_ESCAPE;
    list_functions(view);
}

static void navigate(struct view *view, int key)
{
    ptrdiff_t page = view->page_size, all = row_count(view);
    const struct {
        int key, letter;
        ptrdiff_t rows;
    } moves[] = {
        {VIEW_KEY_UP, 'k', -1},          {VIEW_KEY_DOWN, 'j', 1},    {VIEW_KEY_PAGE_UP, 'u', -page},
        {VIEW_KEY_PAGE_DOWN, 'd', page}, {VIEW_KEY_HOME, '<', -all}, {VIEW_KEY_END, '>', all},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(moves); i++) {
        if (key == moves[i].key || key == moves[i].letter)
            move_by(view, moves[i].rows);
    }
}

enum view_request view_press(struct view *view, int key)
{
    if (view->is_typing) {
        edit_filter(view, key);
        return VIEW_STAYS;
    }
    switch (key) {
    case 'q':
        return VIEW_WANTS_END;
    case 'w':
        return VIEW_WANTS_SAVE;
    case ' ':
        view->is_paused = !view->is_paused;
        break;
    case 's':
        view->ordering = (view->ordering + 1) % ORDERING_COUNT;
        rank_anew(view, NULL);
        break;
    case 'g':
        view->grouping = (view->grouping + 1) % GROUPING_COUNT;
        list_functions(view);
        break;
    case '/':
        view->is_typing = true;
        g_string_truncate(view->filter, 0);
        list_functions(view);
        break;
    case VIEW_KEY_ENTER:
    case VIEW_KEY_RIGHT:
        open_callers(view);
        break;
    case VIEW_KEY_ESCAPE:
    case VIEW_KEY_ERASE:
    case VIEW_KEY_LEFT:
        go_back(view);
        break;
    default:
        navigate(view, key);
    }
    return VIEW_STAYS;
}
