#include "common/text.h"
#include "kvkeep/show/show.h"

#include "common/human.h"
#include "common/output.h"
#include "common/table.h"
#include "kvkeep/show/model_label.h"

#include <inttypes.h>
#include <stdlib.h>

/* Longer values, such as a whole prompt, are cut here and complete in JSON. */
enum {
    SHOWN_VALUE_BYTES = 200
};

static void add_fact(table *facts, const char *name, const char *value)
{
    table_row(facts, (const char *[]){name, value});
}

static void add_number(table *facts, const char *name, const char *before, int64_t number)
{
    table_cell(facts, "%s", name);
    table_cell(facts, "%s%" PRId64, before, number);
}

static phrase size_of(const description *about)
{
    uint64_t bytes = about->session->bytes;
    phrase words = human_size(bytes);
    if (about->shared_bytes)
        phrase_add(&words, " (%s its own, %s shared)", human_size(bytes - about->shared_bytes).text,
                   human_size(about->shared_bytes).text);
    return words;
}

static void print_facts(const description *about)
{
    const kvk_session *session = about->session;
    table facts = {.columns = "ll"};
    add_fact(&facts, "session", session->name);
    char *model = model_label(&session->model, "unknown");
    add_fact(&facts, "model", model);
    free(model);
    if (*session->scope)
        add_fact(&facts, "scope", session->scope);
    add_number(&facts, "tokens held", "", session->seq_len);
    add_number(&facts, "position", "", session->position);
    add_number(&facts, "sinks", "", session->sinks);
    add_fact(&facts, "token ids", session->has_ids ? "yes" : "no");
    if (session->layout.coords)
        add_number(&facts, "coordinates", "", session->layout.coords);
    if (session->inexact_from == KVK_UNSET)
        add_fact(&facts, "exact", "yes");
    else
        add_number(&facts, "exact", "until position ", session->inexact_from);
    if (session->state_count)
        add_number(&facts, "resumes at", "position ", session->resume_position);
    add_fact(&facts, "size", size_of(about).text);
    add_fact(&facts, "pinned", session->pinned ? "yes" : "no");
    table_cell(&facts, "checkpoints");
    table_cell(&facts, "%zu of at most %zu", session->checkpoint_count, session->max_checkpoints);
    add_number(&facts, "revision", "", session->revision);
    add_fact(&facts, "created", human_time(session->created_ms).text);
    add_fact(&facts, "changed", human_time(session->changed_ms).text);
    add_fact(&facts, "last used", human_time(session->used_ms).text);
    table_print(&facts);
}

static bool same_tensor(const kvk_tensor *a, const kvk_tensor *b)
{
    return strcmp(a->name, b->name) == 0 && a->dtype == b->dtype && a->heads == b->heads &&
           a->head_size == b->head_size;
}

static bool same_state(const kvk_state_tensor *a, const kvk_state_tensor *b)
{
    return strcmp(a->name, b->name) == 0 && a->dtype == b->dtype && a->rank == b->rank &&
           memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0;
}

/* Whether `next` can share the lines of the layer before it. */
static bool continues(const kvk_layer *layer, const kvk_layer *next)
{
    bool same = next->number == layer->number + 1 && next->sliding == layer->sliding &&
                next->window == layer->window && next->sinks == layer->sinks &&
                next->tensor_count == layer->tensor_count &&
                next->state_count == layer->state_count;
    for (size_t i = 0; same && i < layer->tensor_count; i++)
        same = same_tensor(&layer->tensors[i], &next->tensors[i]);
    for (size_t i = 0; same && i < layer->state_count; i++)
        same = same_state(&layer->states[i], &next->states[i]);
    return same;
}

static phrase window_of(const kvk_layer *layer)
{
    if (!layer->sliding)
        return (phrase){"-"};
    phrase words = {""};
    phrase_add(&words, "%" PRId64, layer->window);
    if (layer->sinks)
        phrase_add(&words, " + %s", human_count(layer->sinks, "sink").text);
    return words;
}

static void add_layers(table *grid, const kvk_session *session, const kvk_layer *layer,
                       uint32_t last)
{
    phrase numbers = human_ranges(&(kvk_ranges){1, {{layer->number, (int64_t)last + 1}}});
    kvk_ranges held = show_held(session, layer);
    for (size_t i = 0; i < layer->tensor_count; i++, numbers.text[0] = '\0') {
        const kvk_tensor *tensor = &layer->tensors[i];
        phrase shape = human_count(tensor->heads, "head");
        phrase_add(&shape, " x %" PRIu32, tensor->head_size);
        table_row(grid,
                  (const char *[]){numbers.text, tensor->name, kvk_dtype_name(tensor->dtype),
                                   shape.text, window_of(layer).text, human_ranges(&held).text});
    }
    for (size_t i = 0; i < layer->state_count; i++, numbers.text[0] = '\0') {
        const kvk_state_tensor *state = &layer->states[i];
        phrase shape = {""};
        for (uint32_t axis = 0; axis < state->rank; axis++)
            phrase_add(&shape, "%s%" PRIu64, axis ? " x " : "", state->shape[axis]);
        phrase taken = {""};
        phrase_add(&taken, "state at %" PRId64, session->state_position);
        table_row(grid, (const char *[]){numbers.text, state->name, kvk_dtype_name(state->dtype),
                                         shape.text, "-", taken.text});
    }
}

static void print_layers(const kvk_session *session)
{
    table grid = {.columns = "llllll"};
    table_row(&grid, (const char *[]){"LAYERS", "TENSOR", "DTYPE", "SHAPE", "WINDOW", "POSITIONS"});
    const kvk_layer *layers = session->layout.layers;
    size_t first = 0;
    for (size_t i = 0; i < session->layout.layer_count; i++) {
        if (i + 1 < session->layout.layer_count && continues(&layers[i], &layers[i + 1]))
            continue;
        add_layers(&grid, session, &layers[first], layers[i].number);
        first = i + 1;
    }
    output_text("\n");
    table_print(&grid);
}

static void add_value(table *grid, const char *value)
{
    size_t length = strlen(value);
    if (length <= SHOWN_VALUE_BYTES) {
        table_cell(grid, "%s", value);
        return;
    }
    int cut = text_fitting(value, SHOWN_VALUE_BYTES);
    table_cell(grid, "%.*s... (%s)", cut, value, human_size(length).text);
}

static void print_fields(const char *title, const kvk_field *fields, size_t count)
{
    if (count == 0)
        return;
    table grid = {.columns = "ll", .indent = 2};
    for (size_t i = 0; i < count; i++) {
        table_cell(&grid, "%s", fields[i].key);
        add_value(&grid, fields[i].value);
    }
    output_format("\n%s\n", title);
    table_print(&grid);
}

static void print_spans(const description *about)
{
    if (about->span_count == 0)
        return;
    table grid = {.columns = "ll", .indent = 2};
    for (size_t i = 0; i < about->span_count; i++) {
        const kvk_span *span = &about->spans[i];
        add_fact(&grid, human_ranges(&(kvk_ranges){1, {span->positions}}).text,
                 human_digest(span->digest).text);
    }
    output_text("\nspans\n");
    table_print(&grid);
}

void show_text(const description *about)
{
    const kvk_model *model = &about->session->model;
    print_facts(about);
    print_layers(about->session);
    if (about->checkpoints.count)
        output_text("\n");
    checkpoints_print(about->checkpoints);
    print_fields("model fields", model->fields, model->field_count);
    print_fields("model notes", model->notes, model->note_count);
    print_spans(about);
    print_fields("metadata", about->metadata, about->metadata_count);
}
