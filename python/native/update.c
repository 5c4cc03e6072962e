#include "update.h"

#include "callbacks.h"
#include "from_python.h"
#include "members.h"
#include "memory.h"

static const member plain_members[] = {MEMBER(kvk_update, session, TEXT),
                                       MEMBER(kvk_update, scope, TEXT),
                                       MEMBER(kvk_update, expect_position, I64),
                                       MEMBER(kvk_update, expect_revision, I64),
                                       MEMBER(kvk_update, rewind_to, I64),
                                       MEMBER(kvk_update, tokens, I64),
                                       MEMBER(kvk_update, window, I64),
                                       MEMBER(kvk_update, sinks, I64),
                                       MEMBER(kvk_update, state_position, I64),
                                       MEMBER(kvk_update, inexact_from, I64),
                                       MEMBER(kvk_update, checkpoint_label, TEXT),
                                       MEMBER(kvk_update, max_checkpoints, I64),
                                       MEMBER(kvk_update, drop_checkpoint, I64),
                                       {0}};

static const struct {
    const char *name;
    uint32_t bit;
} flags[] = {{"expect_new", KVK_EXPECT_NEW}, {"replace", KVK_REPLACE}, {"dry_run", KVK_DRY_RUN},
             {"checkpoint", KVK_CHECKPOINT}, {"pin", KVK_PIN},         {"unpin", KVK_UNPIN},
             {"continues", KVK_CONTINUE}};

static bool flag_from(call *c, PyObject *dict, const char *name, bool *set)
{
    PyObject *item = item_of(c, dict, name);
    return item && bool_from(item, set);
}

static bool flags_from(call *c, PyObject *dict, kvk_update *update)
{
    for (size_t i = 0; i < sizeof flags / sizeof *flags; i++) {
        bool set = false;
        if (!flag_from(c, dict, flags[i].name, &set))
            return false;
        update->flags |= set ? flags[i].bit : 0;
    }
    return true;
}

/* The library takes 0 rows for "one for each token", so it cannot notice an empty array. */
static bool check_rows(const place *at, int64_t rows, int64_t tokens)
{
    bool keeps_none = at->layer->sliding && at->layer->window == 0 && at->layer->sinks == 0;
    if (rows <= tokens && (rows > 0 || tokens == 0 || keeps_none))
        return true;
    return refuse("wrong_layout",
                  "\"%s\" of layer %" PRIu32 " has %" PRId64 " tokens, but %" PRId64 " are added",
                  at->tensor->name, at->layer->number, rows, tokens);
}

static bool inputs_from(call *c, PyObject *dict, const kvk_layout *layout, kvk_update *update)
{
    PyObject *given = item_of(c, dict, "rows");
    if (!given || given == Py_None)
        return given;
    arrangement form = {0};
    const place *places = places_from(c, given, layout, false, &update->input_count);
    kvk_input *inputs = places ? call_alloc(c, update->input_count, sizeof *inputs) : NULL;
    PyObject *pages = inputs ? item_of(c, dict, "pages") : NULL;
    if (!pages || !flag_from(c, dict, "token_major", &form.token_major) ||
        !paging_from(c, pages, update->input_count, &form))
        return false;
    if (form.pages && update->tokens == KVK_UNSET)
        return refuse("invalid", "pools do not say how many tokens are added; give tokens or ids");
    int64_t most = 0;
    for (size_t i = 0; i < update->input_count; i++) {
        kvk_output rows;
        if (!rows_from(c, &places[i], &form, false, &rows))
            return false;
        inputs[i] = (kvk_input){rows.data, rows.token_stride, rows.head_stride, rows.element_stride,
                                rows.rows};
        most = rows.rows > most ? rows.rows : most;
    }
    if (update->tokens == KVK_UNSET)
        update->tokens = most;
    for (size_t i = 0; !form.pages && i < update->input_count; i++)
        if (!check_rows(&places[i], inputs[i].rows, update->tokens))
            return false;
    update->inputs = inputs;
    update->pages = form.pages;
    return true;
}

/* Also settles how many tokens the update has. */
static bool tokens_from(call *c, PyObject *dict, const kvk_layout *layout, kvk_update *update)
{
    PyObject *item;
    int64_t ids = 0, coords = 0, wanted = 0;
    if (!(item = item_of(c, dict, "ids")) || !int32s_from(c, item, &update->ids, &ids) ||
        !(item = item_of(c, dict, "coords")) || !int32s_from(c, item, &update->coords, &coords))
        return false;
    if (update->ids && update->tokens == KVK_UNSET)
        update->tokens = ids;
    if (!inputs_from(c, dict, layout, update))
        return false;
    if (update->tokens == KVK_UNSET)
        update->tokens = 0;
    if (update->ids && ids != update->tokens)
        return refuse("wrong_layout", "there are %" PRId64 " ids for %" PRId64 " tokens", ids,
                      update->tokens);
    if (update->coords &&
        (!layout || __builtin_mul_overflow(update->tokens, layout->coords, &wanted) ||
         coords != wanted))
        return refuse("wrong_layout", "there are %" PRId64 " coordinates, not %" PRId64, coords,
                      wanted);
    return true;
}

static bool states_from(call *c, PyObject *given, const kvk_layout *layout, kvk_update *update)
{
    if (given == Py_None)
        return true;
    const place *places = places_from(c, given, layout, true, &update->state_count);
    void **state = places ? call_alloc(c, update->state_count, sizeof *state) : NULL;
    if (!state)
        return false;
    for (size_t i = 0; i < update->state_count; i++)
        if (!state_memory_from(c, &places[i], false, &state[i]))
            return false;
    update->state = update->state_count > 0 ? (const void *const *)state : NULL;
    return true;
}

static bool checkpoints_from(call *c, PyObject *given, const kvk_layout *layout, kvk_update *update)
{
    if (given == Py_None)
        return true;
    PyObject **items = items_of(c, given, &update->checkpoint_count);
    kvk_checkpoint *checkpoints =
        items ? call_alloc(c, update->checkpoint_count, sizeof *checkpoints) : NULL;
    for (size_t i = 0; checkpoints && i < update->checkpoint_count; i++) {
        PyObject *position, *label, *source;
        if (!unpack(c, items[i], "OOO:Checkpoint", &position, &label, &source) ||
            !count_from(position, "a checkpoint's position", &checkpoints[i].position) ||
            !text_from(c, label, "a checkpoint's label", &checkpoints[i].label) ||
            !source_from(c, source, layout, &checkpoints[i].source))
            return false;
    }
    update->checkpoints = checkpoints;
    return checkpoints;
}

bool update_from(call *c, PyObject *dict, const kvk_layout *layout, kvk_update *update)
{
    PyObject *item;
    *update = kvk_update_init(NULL);
    update->tokens = KVK_UNSET;
    if (!(item = item_of(c, dict, "progress")))
        return false;
    update->progress = progress_to(c, c->progress ? c->progress : item);
    if (!(item = item_of(c, dict, "layout")) || !layout_from(c, item, &update->layout))
        return false;
    if (update->layout)
        layout = update->layout;
    return members_from(c, dict, plain_members, update) && flags_from(c, dict, update) &&
           tokens_from(c, dict, layout, update) && (item = item_of(c, dict, "model")) &&
           model_from(c, item, &update->model) && (item = item_of(c, dict, "state")) &&
           states_from(c, item, layout, update) && (item = item_of(c, dict, "spans")) &&
           spans_from(c, item, &update->spans, &update->span_count) &&
           (item = item_of(c, dict, "metadata")) &&
           fields_from(c, item, &update->metadata, &update->metadata_count) &&
           (item = item_of(c, dict, "history")) && history_from(c, item, &update->history) &&
           (item = item_of(c, dict, "source")) && source_from(c, item, layout, &update->source) &&
           (item = item_of(c, dict, "checkpoints")) && checkpoints_from(c, item, layout, update);
}
