#include "common/outcome.h"
#include "common/output.h"
#include "common/store.h"
#include "common/values.h"
#include "kvkeep/inspect/figures.h"
#include "kvkeep/inspect/spot.h"
#include "kvkeep/inspect/stats.h"
#include "kvkeep/progress.h"

#include <inttypes.h>

enum {
    OUTLIERS_SHOWN = 5,
    MAX_HEADS = 1 << 16 /* each takes about a KiB of the result */
};

static struct {
    stats_request request;
    int64_t at;
    bool heads;
} flags = {{.range = {0, INT64_MAX}, .layer = KVK_UNSET}, .at = KVK_UNSET};

static void add_line(table *grid, const json_t *layer, const json_t *tensor, const char *head,
                     const json_t *numbers)
{
    table_cell(grid, "%s", figure(layer, "layer").text);
    table_cell(grid, "%s%s", json_is_true(json_object_get(tensor, "state")) ? "state " : "",
               figure(tensor, "name").text);
    table_cell(grid, "%s", figure(tensor, "dtype").text);
    table_cell(grid, "%s", head);
    figure_cells(
        grid, numbers,
        (const char *[]){"min", "max", "mean", "rms", "nan", "inf", "first_bad_position", NULL});
}

static void add_lines(table *grid, const json_t *layer, const json_t *tensor)
{
    const json_t *heads = json_object_get(tensor, "heads");
    add_line(grid, layer, tensor, json_array_size(heads) > 0 ? "all" : "-", tensor);
    for (size_t i = 0; i < json_array_size(heads) && flags.heads; i++) {
        phrase number = {""};
        phrase_add(&number, "%zu", i);
        add_line(grid, layer, tensor, number.text, json_array_get(heads, i));
    }
}

static void print_table(const json_t *layers)
{
    table grid = {.columns = "rllrrrrrrrr"};
    table_row(&grid, (const char *[]){"LAYER", "TENSOR", "DTYPE", "HEAD", "MIN", "MAX", "MEAN",
                                      "RMS", "NAN", "INF", "FIRST BAD"});
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *layer = json_array_get(layers, i);
        const json_t *tensors = json_object_get(layer, "tensors");
        for (size_t t = 0; t < json_array_size(tensors); t++)
            add_lines(&grid, layer, json_array_get(tensors, t));
    }
    table_print(&grid);
}

static size_t earliest_of(const json_t *outliers)
{
    size_t earliest = 0;
    for (size_t i = 1; i < json_array_size(outliers); i++)
        if (figure_integer(json_array_get(outliers, i), "position") <
            figure_integer(json_array_get(outliers, earliest), "position"))
            earliest = i;
    return earliest;
}

/* It takes those that it prints out of the list. */
static void print_outliers(json_t *outliers)
{
    if (json_array_size(outliers) == 0) {
        output_text("no outliers\n");
        return;
    }
    output_format("outliers in %s, over %d times a position's usual largest number; the first:\n",
                  human_count((int64_t)json_array_size(outliers), "head").text,
                  STATS_OUTLIER_FACTOR);
    for (size_t i = 0; i < OUTLIERS_SHOWN && json_array_size(outliers) > 0; i++) {
        size_t index = earliest_of(outliers);
        const json_t *outlier = json_array_get(outliers, index);
        output_format("  %s: %s against %s (%s)\n", spot_describe(outlier).text,
                      figure(outlier, "value").text, figure(outlier, "usual").text,
                      human_count(figure_integer(outlier, "count"), "such position").text);
        json_array_remove(outliers, index);
    }
}

static void print_way_back(int64_t bad, int64_t position)
{
    output_format("trim --rewind-to %" PRId64 " goes back to before it%s\n", position,
                  position < bad ? "; no later position is both kept and finite" : "");
}

static void print_text(json_t *result)
{
    const json_t *first_bad = json_object_get(result, "first_bad");
    int64_t opaque = figure_integer(result, "opaque_tensors");
    print_table(json_object_get(result, "layers"));
    output_text("\n");
    if (opaque > 0)
        output_format("%s could not be decoded\n", human_count(opaque, "opaque tensor").text);
    if (figure_integer(result, "count") == 0) {
        output_text("no numbers were checked\n");
        return;
    }
    print_outliers(json_object_get(result, "outliers"));
    if (json_is_null(first_bad)) {
        output_format("no NaN or infinity in %s\n",
                      human_count(figure_integer(result, "count"), "number").text);
        return;
    }
    output_format("%s\n", stats_describe_bad(result).text);
    print_way_back(figure_integer(first_bad, "position"), figure_integer(result, "rewind_to"));
}

static kvk_status layer_check(const kvk_session *session, int64_t layer)
{
    kvk_ranges held;
    if (layer > UINT32_MAX)
        return kvk_fail(KVK_NOT_FOUND, "there is no layer %" PRId64, layer);
    return layer == KVK_UNSET ? KVK_OK : kvk_held(session, (uint32_t)layer, &held);
}

static kvk_status heads_check(const kvk_layout *layout, int64_t only)
{
    uint64_t heads = 0;
    for (const kvk_layer *in = layout->layers; in < layout->layers + layout->layer_count; in++)
        for (size_t t = 0; t < in->tensor_count && (only == KVK_UNSET || only == in->number); t++)
            heads += in->tensors[t].heads;
    if (heads <= MAX_HEADS)
        return KVK_OK;
    return kvk_fail(KVK_LIMIT,
                    "the tensors have %" PRIu64 " heads in all, past the limit of %d; choose a "
                    "--layer, or look for NaNs with 'kvkeep verify --finite'",
                    heads, MAX_HEADS);
}

static kvk_status examine(const kvk_session *session, json_t **result)
{
    TRY(stats_collect(session, &flags.request, result));
    const json_t *bad = json_object_get(*result, "first_bad");
    int64_t position = KVK_UNSET;
    if (!json_is_null(bad))
        TRY(stats_find_rewind(session, figure_integer(bad, "position"), &position));
    json_object_set_new(*result, "rewind_to", figure_position_json(position));
    return KVK_OK;
}

static kvk_status show_stats(const invocation *call, kvk_snapshot *snapshot)
{
    const kvk_session *session = NULL;
    json_t *result = NULL;
    TRY(store_find(snapshot, call->operands[1], &session));
    if (flags.at != KVK_UNSET)
        TRY(kvk_find_at(session, flags.at, &session));
    TRY(layer_check(session, flags.request.layer));
    TRY(heads_check(&session->layout, flags.request.layer));
    progress_begin("reading");
    kvk_status status = progress_end(examine(session, &result));
    if (status == KVK_OK && call->json)
        output_json(json_incref(result));
    else if (status == KVK_OK)
        print_text(result);
    json_decref(result);
    return status;
}

static kvk_status run(const invocation *call)
{
    return outcome_tell(store_read(call, show_stats));
}

const command stats_command = {
    .name = "stats",
    .operands = {"STORE", "SESSION"},
    .summary = "Summarise a session's numbers, and find NaNs and outliers",
    .details = "Gives the range, mean and RMS of each layer's tensors and state, and counts\n"
               "NaNs and infinities. It ends with the first of those, and the rewind that\n"
               "removes it. It exits with 0 whatever it finds; kvkeep verify --finite is the\n"
               "check that fails.",
    .example = "kvkeep stats cache chat --heads",
    .access = KVK_INSPECT,
    .flags =
        {
            {"heads", NULL, parse_switch, &flags.heads, "add a line for each head"},
            {"layer", "L", parse_natural, &flags.request.layer, "only this layer"},
            {"range", "A:B", parse_range, &flags.request.range, "only these positions"},
            {"at", "POSITION", parse_natural, &flags.at,
             "the session as it was there, such as at a checkpoint"},
        },
    .run = run,
};
