#include "kvkeep/dump/state.h"

#include "common/command.h"
#include "common/human.h"
#include "common/output.h"
#include "kvkeep/inspect/scan.h"
#include "kvkeep/number.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    CHUNK_ELEMENTS = 1 << 14, /* a whole number of quantised groups */
    WIDEST_ELEMENT = 8
};

/* A copy of a tensor's description, which outlives snapshots. */
typedef struct state_part {
    char name[KVK_MAX_TENSOR_NAME + 1];
    kvk_state_tensor tensor; /* without its name */
    size_t index;            /* in layout order */
} state_part;

typedef struct state_dump {
    dump *job;
    int64_t revision;
    state_part parts[KVK_MAX_TENSORS];
    size_t count;
} state_dump;

static phrase shape_of(const kvk_state_tensor *tensor, const char *separator)
{
    phrase words = {""};
    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        phrase_add(&words, "%s%" PRIu64, axis ? separator : "", tensor->shape[axis]);
    return words;
}

static numeral element_of(kvk_dtype dtype, const unsigned char *chunk, size_t index)
{
    return number_format(KVK_IS_OPAQUE(dtype) ? KVK_U8 : dtype, chunk, index);
}

static void print_element(dump_form form, const state_part *part, uint64_t index, numeral number)
{
    const kvk_state_tensor *tensor = &part->tensor;
    if (form == DUMP_CSV) {
        output_format("%s,%" PRIu64 ",%s\n", part->name, index, number_in_csv(&number));
    } else if (form == DUMP_JSON) {
        output_format(number.finite ? "%s%s" : "%s\"%s\"", index ? ", " : "", number.text);
    } else {
        uint64_t width = tensor->rank ? tensor->shape[tensor->rank - 1] : 1;
        output_format("  %s%s", number.text, (index + 1) % width ? "" : "\n");
    }
}

/* Unlike rows, state can be replaced by any change. A checkpoint's cannot. */
static kvk_status resume(const state_dump *state)
{
    row_reader *reader = &state->job->reader;
    TRY(rows_resume(reader, 0));
    if (reader->checkpoint || reader->session->revision == state->revision)
        return KVK_OK;
    return kvk_fail(KVK_CONFLICT,
                    "conflict: session \"%s\" changed before all its state was printed; the "
                    "output is incomplete; a checkpoint's state stays as it is",
                    reader->name);
}

static kvk_status print_elements(const state_dump *state, const state_part *part)
{
    static unsigned char chunk[CHUNK_ELEMENTS * WIDEST_ELEMENT];
    row_reader *reader = &state->job->reader;
    kvk_dtype dtype = part->tensor.dtype;
    uint64_t total = scan_state_elements(&part->tensor);
    for (uint64_t first = 0; first < total; first += CHUNK_ELEMENTS) {
        size_t count = (size_t)(total - first < CHUNK_ELEMENTS ? total - first : CHUNK_ELEMENTS);
        kvk_range bytes = {(int64_t)kvk_dtype_bytes(dtype, first),
                           (int64_t)kvk_dtype_bytes(dtype, first + count)};
        TRY(resume(state));
        TRY(kvk_read_state(reader->session, part->index, &bytes, chunk));
        for (size_t i = 0; i < count; i++)
            print_element(state->job->form, part, first + i, element_of(dtype, chunk, i));
        TRY(rows_yield(reader));
    }
    return KVK_OK;
}

static kvk_status print_parts(const state_dump *state, int64_t position)
{
    dump_form form = state->job->form;
    if (form == DUMP_JSON)
        output_format("{\"state_position\": %" PRId64 ", \"states\": [", position);
    else if (form == DUMP_CSV)
        output_text("tensor,index,value\n");
    for (const state_part *part = state->parts; part < state->parts + state->count; part++) {
        const char *dtype = kvk_dtype_name(part->tensor.dtype);
        if (form == DUMP_JSON)
            output_format("%s{\"name\": \"%s\", \"dtype\": \"%s\", \"shape\": [%s], \"data\": [",
                          part == state->parts ? "" : ", ", part->name, dtype,
                          shape_of(&part->tensor, ", ").text);
        else if (form == DUMP_TABLE)
            output_format("%s %s %s, at position %" PRId64 "\n", part->name, dtype,
                          shape_of(&part->tensor, " x ").text, position);
        TRY(print_elements(state, part));
        output_text(form == DUMP_JSON ? "]}" : "");
    }
    output_text(form == DUMP_JSON ? "]}\n" : "");
    return KVK_OK;
}

kvk_status dump_state(dump *job, size_t index, const char *only)
{
    const kvk_session *session = job->reader.session;
    const kvk_layer *layer = &session->layout.layers[index];
    state_dump state = {.job = job, .revision = session->revision};
    size_t before = 0;
    for (size_t i = 0; i < index; i++)
        before += session->layout.layers[i].state_count;
    phrase names = {""};
    for (size_t i = 0; i < layer->state_count; i++) {
        phrase_add(&names, "%s%s", i ? ", " : "", layer->states[i].name);
        if (only && strcmp(only, layer->states[i].name) != 0)
            continue;
        state_part *part = &state.parts[state.count++];
        *part = (state_part){.tensor = layer->states[i], .index = before + i};
        snprintf(part->name, sizeof part->name, "%s", layer->states[i].name);
    }
    if (layer->state_count == 0)
        return kvk_fail(KVK_NOT_FOUND, "layer %" PRIu32 " of session \"%s\" has no state",
                        layer->number, session->name);
    if (state.count == 0)
        return kvk_fail(KVK_NOT_FOUND, "layer %" PRIu32 " has no state tensor \"%s\"; it has %s",
                        layer->number, only, names.text);
    return print_parts(&state, session->state_position);
}
