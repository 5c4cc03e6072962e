#include "kvkeep/inspect/diff.h"
#include "kvkeep/inspect/diff_distance.h"

#include <inttypes.h>

typedef struct outcome {
    distance apart;
    spot first;
} outcome;

/* A layer that both sessions have. */
typedef struct layer_pair {
    comparison *work;
    scan *readers;
    const kvk_layer *layers[2];
    outcome all;
    json_t *tensors;
} layer_pair;

/* What decides whether two tensors can be compared, of either kind. */
typedef struct form {
    const char *name;
    kvk_dtype dtype;
    uint64_t elements; /* in a row, or in all of a state tensor */
    uint32_t heads;
} form;

static const char *const side_names[] = {"A", "B"};

static size_t form_count(const kvk_layer *layer, bool state)
{
    return state ? layer->state_count : layer->tensor_count;
}

static form form_of(const kvk_layer *layer, bool state, size_t index)
{
    if (state) {
        const kvk_state_tensor *of = &layer->states[index];
        return (form){of->name, of->dtype, scan_state_elements(of), 1};
    }
    const kvk_tensor *of = &layer->tensors[index];
    return (form){of->name, of->dtype, (uint64_t)of->heads * of->head_size, of->heads};
}

/* The index of the other side's tensor of the same name, or -1. */
static int namesake(const layer_pair *pair, size_t side, bool state, size_t index)
{
    const char *name = form_of(pair->layers[side], state, index).name;
    const kvk_layer *other = pair->layers[1 - side];
    for (size_t i = 0; i < form_count(other, state); i++)
        if (strcmp(form_of(other, state, i).name, name) == 0)
            return (int)i;
    diff_remark(pair->work->mismatches, "only %s has %s\"%s\" in layer %" PRIu32, side_names[side],
                state ? "state " : "", name, other->number);
    return -1;
}

static bool can_compare(const layer_pair *pair, form a, form b)
{
    uint32_t layer = pair->layers[0]->number;
    if ((KVK_IS_OPAQUE(a.dtype) || KVK_IS_OPAQUE(b.dtype)) && a.dtype != b.dtype) {
        diff_remark(pair->work->mismatches,
                    "\"%s\" of layer %" PRIu32 " is %s in A but %s in B, and opaque dtypes cannot "
                    "be decoded",
                    a.name, layer, kvk_dtype_name(a.dtype), kvk_dtype_name(b.dtype));
        return false;
    }
    if (a.elements != b.elements) {
        diff_remark(pair->work->mismatches,
                    "\"%s\" of layer %" PRIu32 " has a size of %" PRIu64 " in A but %" PRIu64
                    " in B",
                    a.name, layer, a.elements, b.elements);
        return false;
    }
    if (a.heads != b.heads)
        diff_remark(pair->work->warnings,
                    "\"%s\" of layer %" PRIu32 " is split into %s in A but %" PRIu32 " in B; its "
                    "rows are compared with the heads side by side",
                    a.name, layer, human_count(a.heads, "head").text, b.heads);
    return true;
}

/* For each of A's tensors of one kind, the index of B's to compare it with, or -1. */
static void find_partners(const layer_pair *pair, bool state, int *partners)
{
    const kvk_layer *a = pair->layers[0], *b = pair->layers[1];
    for (size_t i = 0; i < form_count(a, state); i++) {
        int j = namesake(pair, 0, state, i);
        bool fits = j >= 0 && can_compare(pair, form_of(a, state, i), form_of(b, state, (size_t)j));
        partners[i] = fits ? j : -1;
    }
    for (size_t i = 0; i < form_count(b, state); i++)
        namesake(pair, 1, state, i);
}

/* The shortest forms in two dtypes may look alike, so those go by way of a double. */
static numeral spell(const elements *of, size_t index, kvk_dtype other)
{
    if (KVK_IS_OPAQUE(of->dtype))
        return number_format(KVK_U8, of->data, index);
    if (of->dtype == other || of->dtype == KVK_I64 || of->dtype == KVK_U64)
        return number_format(of->dtype, of->data, index);
    double numbers[SCAN_RUN];
    size_t group = kvk_dtype_bytes(of->dtype, 1) > 0 ? 1 : 32, first = index - index % group;
    scan_decode(of->dtype, of->data, first, first + group, numbers);
    return number_format(KVK_F64, (const unsigned char *)numbers, index - first);
}

static void note_difference(comparison *work, outcome *result, spot at, const elements sides[2],
                            size_t index)
{
    if (spot_is_before(&at, &result->first))
        result->first = at;
    if (!spot_is_before(&at, &work->first))
        return;
    work->first = at;
    for (size_t side = 0; side < 2; side++)
        work->values[side] = spell(&sides[side], index, sides[1 - side].dtype);
}

static json_t *outcome_json(json_t *object, const outcome *result)
{
    json_object_update_new(object, distance_json(&result->apart));
    json_object_set_new(object, "first_position", spot_position_json(&result->first));
    return object;
}

static void add_tensor(layer_pair *pair, const char *name, bool state, const outcome *result)
{
    json_array_append_new(pair->tensors,
                          outcome_json(json_pack("{ss sb}", "name", name, "state", state), result));
    distance_add(&pair->all.apart, &result->apart);
    if (spot_is_before(&result->first, &pair->all.first))
        pair->all.first = result->first;
}

static void compare_batch(const layer_pair *pair, size_t a, size_t b, kvk_range batch,
                          outcome *result)
{
    elements sides[] = {{pair->layers[0]->tensors[a].dtype, pair->readers[0].rows[a]},
                        {pair->layers[1]->tensors[b].dtype, pair->readers[1].rows[b]}};
    size_t count = form_of(pair->layers[0], false, a).elements * (size_t)(batch.end - batch.begin);
    size_t index = distance_measure(&result->apart, sides, count, pair->work->tolerance);
    if (index < count)
        note_difference(pair->work, result, spot_in_rows(pair->layers[0], a, batch.begin, index),
                        sides, index);
}

static kvk_status compare_rows(layer_pair *pair)
{
    const kvk_layer *a = pair->layers[0], *b = pair->layers[1];
    int partners[KVK_MAX_TENSORS] = {0};
    outcome outcomes[KVK_MAX_TENSORS] = {0};
    kvk_ranges held[2];
    find_partners(pair, false, partners);
    for (size_t side = 0; side < 2; side++)
        TRY(kvk_held(pair->work->sessions[side], a->number, &held[side]));
    for (kvk_range batch = {0}; ranges_next_common(held, held + 1, pair->work->range, &batch);) {
        batch = scan_batch(a, scan_batch(b, batch));
        TRY(scan_rows(&pair->readers[0], a, batch));
        TRY(scan_rows(&pair->readers[1], b, batch));
        for (size_t t = 0; t < a->tensor_count; t++)
            if (partners[t] >= 0)
                compare_batch(pair, t, (size_t)partners[t], batch, &outcomes[t]);
    }
    for (size_t t = 0; t < a->tensor_count; t++)
        if (partners[t] >= 0)
            add_tensor(pair, a->tensors[t].name, false, &outcomes[t]);
    return KVK_OK;
}

static kvk_status compare_state(layer_pair *pair, size_t a, size_t b)
{
    const kvk_state_tensor *tensor = &pair->layers[0]->states[a];
    outcome result = {0};
    size_t count = 0;
    for (uint64_t first = 0; (count = scan_state_batch(tensor, first)) > 0; first += count) {
        TRY(scan_state(&pair->readers[0], pair->layers[0], a, first));
        TRY(scan_state(&pair->readers[1], pair->layers[1], b, first));
        elements sides[] = {{tensor->dtype, pair->readers[0].rows[0]},
                            {pair->layers[1]->states[b].dtype, pair->readers[1].rows[0]}};
        size_t index = distance_measure(&result.apart, sides, count, pair->work->tolerance);
        spot at = spot_in_state(pair->work->sessions[0], pair->layers[0], a, first + index);
        if (index < count)
            note_difference(pair->work, &result, at, sides, index);
    }
    add_tensor(pair, tensor->name, true, &result);
    return KVK_OK;
}

static bool state_in_range(const comparison *work, size_t side)
{
    int64_t taken = work->sessions[side]->state_position;
    return taken > work->range.begin && taken <= work->range.end;
}

static kvk_status compare_layer(comparison *work, scan *readers, const kvk_layer *a,
                                const kvk_layer *b)
{
    layer_pair pair = {.work = work, .readers = readers, .layers = {a, b}};
    int partners[KVK_MAX_TENSORS] = {0};
    json_t *entry = json_pack("{sI}", "layer", (json_int_t)pair.layers[0]->number);
    json_array_append_new(work->layers, entry);
    json_object_set_new(entry, "tensors", pair.tensors = json_array());
    TRY(compare_rows(&pair));
    find_partners(&pair, true, partners);
    bool aligned = work->sessions[0]->state_position == work->sessions[1]->state_position;
    for (size_t i = 0; i < pair.layers[0]->state_count; i++)
        if (partners[i] >= 0 && aligned && state_in_range(work, 0))
            TRY(compare_state(&pair, i, (size_t)partners[i]));
    outcome_json(entry, &pair.all);
    work->compared += pair.all.apart.compared;
    return KVK_OK;
}

static kvk_status compare_layouts(comparison *work, scan *readers)
{
    const kvk_layout *a = &work->sessions[0]->layout, *b = &work->sessions[1]->layout;
    for (size_t i = 0, j = 0; i < a->layer_count || j < b->layer_count;) {
        int64_t in_a = i < a->layer_count ? a->layers[i].number : INT64_MAX;
        int64_t in_b = j < b->layer_count ? b->layers[j].number : INT64_MAX;
        if (in_a == in_b)
            TRY(compare_layer(work, readers, &a->layers[i], &b->layers[j]));
        else
            diff_remark(work->mismatches, "only %s has layer %" PRId64, side_names[in_b < in_a],
                        in_a < in_b ? in_a : in_b);
        i += in_a <= in_b;
        j += in_b <= in_a;
    }
    return KVK_OK;
}

kvk_status diff_layers(comparison *work)
{
    const kvk_session *a = work->sessions[0], *b = work->sessions[1];
    if (a->state_position != b->state_position &&
        (state_in_range(work, 0) || state_in_range(work, 1)))
        diff_remark(work->mismatches,
                    "the state was taken at position %" PRId64 " in A but %" PRId64 " in B, so it "
                    "was not compared",
                    a->state_position, b->state_position);
    scan readers[] = {{.session = a}, {.session = b}};
    kvk_status status = compare_layouts(work, readers);
    scan_end(&readers[0]);
    scan_end(&readers[1]);
    return status;
}
