#include "kvkeep/inspect/diff.h"
#include "common/outcome.h"
#include "common/output.h"
#include "common/store.h"
#include "common/values.h"
#include "kvkeep/inspect/figures.h"
#include "kvkeep/progress.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    REMARKS_SHOWN = 8
};

static struct {
    const char *other_store, *tokenizer;
    kvk_range range;
    double tolerance;
} flags = {.range = {0, INT64_MAX}};

/* Made under the snapshots, and printed after them. */
static json_t *result;

static vocabulary *words;

static kvk_status parse_tolerance(const char *text, void *target)
{
    char *end = NULL;
    double tolerance = strtod(text, &end);
    if (end == text || *end || !isfinite(tolerance) || tolerance < 0)
        return kvk_fail(KVK_INVALID, "\"%s\" is not a number of 0 or more, such as 1e-3", text);
    *(double *)target = tolerance;
    return KVK_OK;
}

static int64_t earlier_of(int64_t a, int64_t b)
{
    return a == KVK_UNSET || (b != KVK_UNSET && b < a) ? b : a;
}

/* The first position in the range that only one session has reached. */
static int64_t first_unreached(const comparison *work)
{
    int64_t a = work->sessions[0]->position, b = work->sessions[1]->position;
    int64_t first = earlier_of(a, b) > work->range.begin ? earlier_of(a, b) : work->range.begin;
    return first < work->range.end && (first < a || first < b) ? first : KVK_UNSET;
}

static int64_t count_common(const kvk_ranges *a, const kvk_ranges *b, kvk_range range)
{
    int64_t count = 0;
    for (kvk_range piece = {0}; ranges_next_common(a, b, range, &piece);)
        count += piece.end - piece.begin;
    return count;
}

/* One warning stands for all layers, since most have the same window. */
static void warn_of_evictions(const comparison *work)
{
    const kvk_session *a = work->sessions[0], *b = work->sessions[1];
    kvk_range both = {work->range.begin,
                      earlier_of(work->range.end, earlier_of(a->position, b->position))};
    for (size_t i = 0; i < a->layout.layer_count; i++) {
        kvk_ranges x, y;
        uint32_t layer = a->layout.layers[i].number;
        if (kvk_held(a, layer, &x) != KVK_OK || kvk_held(b, layer, &y) != KVK_OK ||
            count_common(&x, &x, both) + count_common(&y, &y, both) ==
                2 * count_common(&x, &y, both))
            continue;
        diff_remark(work->warnings,
                    "only positions that both hold are compared: layer %" PRIu32
                    " holds %s in A, and %s in B",
                    layer, human_ranges(&x).text, human_ranges(&y).text);
        return;
    }
}

static json_t *first_difference_json(const comparison *work)
{
    json_t *first = spot_json(&work->first);
    if (work->first.tensor)
        json_object_update_new(
            first, json_pack("{ss ss}", "a", work->values[0].text, "b", work->values[1].text));
    return first;
}

static kvk_status compare(comparison *work)
{
    int64_t first_token = KVK_UNSET;
    diff_models(work);
    warn_of_evictions(work);
    TRY(diff_tokens(work, &first_token));
    TRY(diff_layers(work));
    if (work->compared == 0 && (work->sessions[0]->position > 0 || work->sessions[1]->position > 0))
        diff_remark(work->mismatches, "they have no positions in common that can be compared");
    int64_t diverges = earlier_of(first_token, first_unreached(work));
    int64_t first = earlier_of(work->first.tensor ? work->first.position : KVK_UNSET, diverges);
    bool equal = first == KVK_UNSET && json_array_size(work->mismatches) == 0;
    bool in_layer = work->first.tensor && work->first.position == first;
    result =
        json_pack("{sb so so}", "equal", equal, "first_position", figure_position_json(first),
                  "first_layer", figure_position_json(in_layer ? work->first.layer : KVK_UNSET));
    TRY(diff_tokens_at(work, first, first_token, result));
    if (work->words)
        TRY(diff_text_add(work, diverges, result));
    json_object_update_new(result,
                           json_pack("{so so s[II] sI sO sO sO}", "first_token_position",
                                     figure_position_json(first_token), "first_difference",
                                     first_difference_json(work), "positions",
                                     (json_int_t)work->sessions[0]->position,
                                     (json_int_t)work->sessions[1]->position, "compared",
                                     (json_int_t)work->compared, "mismatches", work->mismatches,
                                     "warnings", work->warnings, "layers", work->layers));
    return KVK_OK;
}

static kvk_status compare_in(const invocation *call, kvk_snapshot *one, kvk_snapshot *other)
{
    comparison work = {.range = flags.range, .tolerance = flags.tolerance, .words = words};
    TRY(store_find(one, call->operands[1], &work.sessions[0]));
    kvk_status found = store_find(other, call->operands[2], &work.sessions[1]);
    if (found != KVK_OK && flags.other_store)
        return kvk_fail(found, "%s: %s", flags.other_store, kvk_error());
    TRY(found);
    json_t **lists[] = {&work.layers, &work.mismatches, &work.warnings};
    for (size_t i = 0; i < COUNT(lists); i++)
        *lists[i] = json_array();
    progress_begin("comparing");
    kvk_status status = progress_end(compare(&work));
    for (size_t i = 0; i < COUNT(lists); i++)
        json_decref(*lists[i]);
    return status;
}

static kvk_status compare_stores(const invocation *call, kvk_snapshot *snapshot)
{
    if (!flags.other_store)
        return compare_in(call, snapshot, snapshot);
    kvk_store *store = NULL;
    kvk_snapshot *other = NULL;
    TRY(kvk_open(flags.other_store, &call->open, &store));
    kvk_status status = kvk_snapshot_begin(store, NULL, &other);
    if (status == KVK_OK)
        status = compare_in(call, snapshot, other);
    kvk_snapshot_end(other);
    kvk_close(store);
    return status;
}

static void add_line(table *grid, const json_t *layer)
{
    const json_t *cosine = json_object_get(layer, "cosine");
    figure_cells(
        grid, layer,
        (const char *[]){"layer", "first_position", "differing", "compared", "max_error", NULL});
    if (json_is_real(cosine))
        table_cell(grid, "%.6f", json_real_value(cosine));
    else
        table_cell(grid, "-");
}

static void print_table(const json_t *layers)
{
    table grid = {.columns = "rrrrrr"};
    table_row(&grid, (const char *[]){"LAYER", "FIRST", "DIFFERING", "OF", "MAX ERROR", "COSINE"});
    for (size_t i = 0; i < json_array_size(layers); i++)
        add_line(&grid, json_array_get(layers, i));
    table_print(&grid);
    output_text("\n");
}

static void print_line(const char *text)
{
    output_escaped(text);
    output_text("\n");
}

static void print_warning(const char *text)
{
    json_t *line = json_sprintf("warning: %s", text);
    output_message(json_string_value(line));
    json_decref(line);
}

static void print_remarks(const char *key, void (*print)(const char *text))
{
    const json_t *list = json_object_get(result, key);
    size_t count = json_array_size(list);
    for (size_t i = 0; i < count && i < REMARKS_SHOWN; i++)
        print(json_string_value(json_array_get(list, i)));
    if (count <= REMARKS_SHOWN)
        return;
    phrase more = {""};
    phrase_add(&more, "and %zu more, which --json lists", count - REMARKS_SHOWN);
    print(more.text);
}

static long long item_of(const char *key, size_t index)
{
    return json_integer_value(json_array_get(json_object_get(result, key), index));
}

static void print_token(const char *before, size_t side, const char *after)
{
    output_format("%s%lld", before, item_of("tokens", side));
    diff_text_print_token(json_object_get(result, "texts"), side);
    output_text(after);
}

static void print_tokens(void)
{
    bool differ = json_is_true(json_object_get(result, "tokens_differ"));
    if (differ && item_of("tokens", 0) != item_of("tokens", 1)) {
        print_token("the tokens differ there: ", 0, " in A");
        print_token(", ", 1, " in B\n");
    } else if (differ) {
        output_text("the tokens differ there, in their span or their coordinates\n");
    } else if (figure_given(result, "tokens")) {
        print_token("the token there is the same: ", 0, "\n");
    }
    if (!differ && figure_given(result, "first_token_position"))
        output_format("the tokens first differ at position %s\n",
                      figure(result, "first_token_position").text);
}

static void print_differences(void)
{
    const json_t *first = json_object_get(result, "first_difference");
    if (figure_integer(result, "compared") > 0)
        print_table(json_object_get(result, "layers"));
    print_remarks("mismatches", print_line);
    if (item_of("positions", 0) != item_of("positions", 1))
        output_format("A is at position %lld, and B at %lld\n", item_of("positions", 0),
                      item_of("positions", 1));
    if (figure_given(result, "first_position"))
        output_format("they first differ at position %s\n", figure(result, "first_position").text);
    print_tokens();
    if (!json_is_null(first))
        output_format("the numbers first differ at %s: %s in A, %s in B\n",
                      spot_describe(first).text, figure(first, "a").text, figure(first, "b").text);
    else if (figure_integer(result, "compared") > 0)
        output_text("the numbers that both hold agree\n");
    diff_text_print(result);
}

static void print_equality(void)
{
    phrase numbers = human_count(figure_integer(result, "compared"), "number");
    if (flags.tolerance == 0) {
        output_format("equal in %s\n", numbers.text);
        return;
    }
    print_table(json_object_get(result, "layers"));
    output_format("equal in %s, to within %g\n", numbers.text, flags.tolerance);
}

static kvk_status print_result(const invocation *call)
{
    bool equal = json_is_true(json_object_get(result, "equal"));
    if (call->json)
        output_json(json_incref(result));
    else if (equal)
        print_equality();
    else
        print_differences();
    /* Before a long table they would scroll out of sight. */
    kvk_status flushed = output_flush();
    print_remarks("warnings", print_warning);
    TRY(flushed);
    bool apart = figure_integer(result, "compared") > 0 || figure_given(result, "first_position");
    return equal ? KVK_OK
                 : kvk_fail(KVK_CONFLICT, "\"%s\" (A) and \"%s\" (B) %s", call->operands[1],
                            call->operands[2], apart ? "differ" : "could not be compared");
}

static kvk_status run(const invocation *call)
{
    kvk_status status = vocabulary_open(flags.tokenizer, &words);
    if (status == KVK_OK)
        status = store_read(call, compare_stores);
    vocabulary_close(words);
    if (status == KVK_OK)
        status = print_result(call);
    json_decref(result);
    return outcome_tell(status);
}

const command diff_command = {
    .name = "diff",
    .operands = {"STORE", "A", "B"},
    .summary = "Find where two sessions differ, and by how much",
    .details = "Compares the numbers and tokens at the positions that both hold, in any dtypes.\n"
               "Gives the first position that differs, and each layer's largest error and\n"
               "cosine similarity. Exits with 1 if they differ, or if one session is longer.",
    .example = "kvkeep diff cache chat retry --tolerance 1e-3",
    .access = KVK_INSPECT,
    .flags =
        {
            {"other-store", "DIR", parse_text, &flags.other_store, "take B from this store"},
            {"tolerance", "X", parse_tolerance, &flags.tolerance,
             "let numbers be up to this far apart"},
            {"range", "A:B", parse_range, &flags.range, "only these positions"},
            TOKENIZER_FLAG(&flags.tokenizer),
        },
    .run = run,
};
