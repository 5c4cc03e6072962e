/* Writes a session as a slot file. */
#include "formats/slot/slot.h"

#include "base/fields.h"
#include "ggml/types.h"

typedef struct writer {
    kvf_export *job;
    arena memory;
    const kvk_field *metadata;
    size_t metadata_count;
    kvg_state state;
    kvg_mapping mapping;
    int64_t count; /* of kept tokens */
    int32_t *cells;
    int64_t swapped; /* this cell of the first section changes places with the next; or KVK_UNSET */
    bool packed;
    const int32_t *unread;
    size_t unread_count;
} writer;

static int64_t recorded(const writer *w, const char *key)
{
    return kvf_field_number(w->metadata, w->metadata_count, key);
}

static int64_t noted(const writer *w, const char *key)
{
    const kvk_model *model = &w->job->session->model;
    return kvf_field_number(model->notes, model->note_count, key);
}

static kvk_status choose_version(writer *w, uint32_t asked)
{
    int64_t saved = recorded(w, KVF_SLOT_VERSION);
    saved = max64(saved > 0 ? saved : noted(w, KVG_SLOT_VERSION), KVG_FIRST_VERSION);
    if (saved > KVG_LAST_VERSION)
        return FAIL(KVK_UNSUPPORTED,
                    "it came from a llama.cpp whose slots have version %" PRId64 "; upgrade kvkeep",
                    saved);
    /* Every server reads a plain list, and the first of version 2 no other. */
    w->packed = recorded(w, KVF_SLOT_PACKED) == 1 && asked != KVG_FIRST_VERSION;
    return kvg_set_version(&w->state, &w->job->session->model, (uint32_t)saved,
                           asked != 0 ? asked : (uint32_t)saved);
}

static kvk_status check_session(const kvk_session *session, int64_t count)
{
    const kvk_span *spans = NULL;
    size_t span_count = 0;
    TRY(kvk_read_spans(session, &spans, &span_count));
    if (count == 0)
        return FAIL(KVK_NOT_HELD, "it has no tokens");
    if (count > KVK_MAX_SLOT_TOKENS)
        return FAIL(KVK_LIMIT, "it has %" PRId64 " tokens, past a slot file's limit of %d", count,
                    KVK_MAX_SLOT_TOKENS);
    if (span_count > 0)
        return FAIL(KVK_UNSUPPORTED, "it has an image or another span, which a server would take "
                                     "for text; fork it before that");
    if (session->state_count > 0 && session->state_position != session->position)
        return FAIL(KVK_UNSUPPORTED,
                    "its recurrent state is of position %" PRId64 ", older than its tokens, which "
                    "end at %" PRId64 "; fork it at %" PRId64 " and export that",
                    session->state_position, session->position, session->state_position);
    return KVK_OK;
}

/* A server takes a token's index in the list for its position. */
static kvk_status read_cells(writer *w)
{
    size_t coords = w->state.coords;
    if (!(w->cells = arena_alloc(&w->memory, (size_t)w->count, coords * sizeof *w->cells)))
        return FAIL_MEMORY();
    TRY(kvk_read_coords(w->job->session, NULL, w->cells));
    for (int64_t i = 0; i < w->count; i++)
        if (w->cells[(size_t)i * coords] != i)
            return FAIL(KVK_UNSUPPORTED,
                        "llama.cpp's positions have a hole at %" PRId64 ", where tokens were "
                        "evicted, and a server would misread those after it; export a session "
                        "that has all its tokens, or was shifted",
                        i);
    return KVK_OK;
}

static kvk_status read_ids(writer *w)
{
    if (!w->job->session->has_ids)
        return KVK_OK;
    int32_t *ids = arena_alloc(&w->memory, (size_t)w->count, sizeof *ids);
    if (!(w->state.ids = ids))
        return FAIL_MEMORY();
    TRY(kvk_read_ids(w->job->session, NULL, ids));
    for (int64_t i = 0; i < w->count; i++)
        if (ids[i] < 0)
            return FAIL(KVK_UNSUPPORTED,
                        "it has an image or a sound at %" PRId64 ", which a server needs beside "
                        "its rows; fork it before that",
                        i);
    return KVK_OK;
}

static kvk_status read_unread(writer *w)
{
    const char *text = kvf_field_text(w->metadata, w->metadata_count, KVF_SLOT_UNREAD);
    char *end = NULL;
    if (strtoll(text, &end, 10) != w->job->session->position || !w->job->session->has_ids)
        return KVK_OK;
    int32_t *ids = arena_alloc(&w->memory, strlen(text) / 2, sizeof *ids);
    if (!(w->unread = ids))
        return FAIL_MEMORY();
    for (text = end; *text == ' '; text = end) {
        long id = strtol(text, &end, 10);
        if (end == text)
            break;
        ids[w->unread_count++] = (int32_t)id;
    }
    return KVK_OK;
}

static kvk_status count_window_cells(const writer *w, int64_t *count)
{
    for (size_t i = 0; i < w->mapping.tensor_count; i++) {
        if (w->mapping.tensors[i].section == 0)
            continue;
        kvk_ranges held;
        TRY(kvk_held(w->job->session, w->mapping.tensors[i].layer->number, &held));
        *count = kvk_ranges_size(&held);
        break;
    }
    /* A session may have gathered more over several files than the server has room for. */
    int64_t in_file = recorded(w, KVF_SLOT_WINDOW_CELLS);
    *count = in_file > 0 ? min64(*count, in_file) : *count;
    /* In an inexact session of the adapter's, the oldest of n_swa rows may be zeros. */
    int64_t window = noted(w, KVG_MODEL_WINDOW);
    if (window > 0 && recorded(w, KVF_SLOT_STREAMS) == KVK_UNSET &&
        w->job->session->inexact_from != KVK_UNSET)
        *count = min64(*count, window - 1);
    return KVK_OK;
}

static kvk_status transpose_values(kvg_section *section)
{
    section->transposed = true;
    size_t own = kvg_own_tensors(section);
    for (size_t i = section->layers; i < section->tensor_count; i++) {
        if (i >= own && i < own + section->indexer_layers)
            continue;
        kvk_dtype dtype = kvg_dtype_of(section->tensors[i].type);
        if ((section->tensors[i].element_bytes = kvg_element_bytes(dtype)) == 0)
            return FAIL(KVK_UNSUPPORTED,
                        "its values are %s, which llama.cpp reads only with flash attention",
                        kvk_dtype_name(dtype));
    }
    return KVK_OK;
}

static kvk_status lay_out(writer *w, const kvk_export_options *options)
{
    int64_t streams = options->streams > 0 ? options->streams : recorded(w, KVF_SLOT_STREAMS);
    streams = streams > 0 && streams <= KVK_MAX_STREAMS ? streams : 1;
    int64_t stream = recorded(w, KVF_SLOT_STREAM);
    bool transposed = options->flash_attention == KVK_FLASH_AS_SAVED
                          ? recorded(w, KVF_SLOT_TRANSPOSED) == 1
                          : options->flash_attention == KVK_FLASH_OFF;
    w->state.sequence = (int32_t)max64(recorded(w, KVF_SLOT_SEQUENCE), 0);
    for (size_t s = 0; s < w->state.section_count; s++) {
        kvg_section *section = &w->state.sections[s];
        int64_t count = section->recurrent ? 1 : w->count;
        if (section == window_section_of(&w->state)) {
            TRY(count_window_cells(w, &count));
            count = min64(count + options->masked_rows, w->count);
        }
        section->cell_count = (uint32_t)count;
        section->cells = w->cells + (w->count - count) * w->state.coords;
        section->streams = (uint32_t)streams;
        section->stream = stream > 0 && stream < streams ? (uint32_t)stream : 0;
        if (transposed && !section->recurrent)
            TRY(transpose_values(section));
    }
    return KVK_OK;
}

/* Given just the tokens that a slot lists, build 9222 takes one back without looking whether its
 * window reaches that far. It looks, and computes the prompt again, if the slot lists one more.
 * With recurrent layers it cannot take one back at all. */
static void guard_window(writer *w)
{
    static const int32_t no_token = -1;
    const kvg_section *window = window_section_of(&w->state);
    if (!window || w->state.version > KVG_FIRST_VERSION || kvg_recurs(&w->state) || !w->state.ids ||
        w->unread_count > 0)
        return;
    int64_t needed = noted(w, KVG_MODEL_WINDOW);
    if (needed == KVK_UNSET && recorded(w, KVF_SLOT_STREAMS) == KVK_UNSET)
        needed = kvf_widest_window(&w->mapping.layout) + 1;
    if (window->cell_count < min64(needed, w->count)) {
        w->unread = &no_token;
        w->unread_count = 1;
    }
}

/* Cells out of order are all that tells of a shift in a slot, and a server keeps their order. */
static kvk_status mark_inexact(writer *w)
{
    const kvk_session *session = w->job->session;
    const kvk_range *front = session->history.kept.at;
    kvg_section *first = w->state.sections;
    int64_t exact = front->begin == 0 ? front->end : 0;
    exact = session->inexact_from == KVK_UNSET ? exact : min64(exact, session->inexact_from);
    w->swapped = exact < w->count && first->cell_count > 1 ? min64(exact, w->count - 2) : KVK_UNSET;
    if (w->swapped == KVK_UNSET)
        return KVK_OK;
    size_t coords = w->state.coords, bytes = coords * sizeof *w->cells;
    if (!(first->cells = arena_alloc(&w->memory, (size_t)w->count, bytes)))
        return FAIL_MEMORY();
    size_t at = (size_t)w->swapped * coords;
    memcpy(first->cells, w->cells, (size_t)w->count * bytes);
    memcpy(first->cells + at, w->cells + at + coords, bytes);
    memcpy(first->cells + at + coords, w->cells + at, bytes);
    return KVK_OK;
}

static const kvg_tensor *tensor_at(const writer *w, kvg_place place)
{
    return &w->state.sections[place.section].tensors[place.tensor];
}

/* A layer's tensors are read together, because they share a checksum. */
static kvk_status write_run(const writer *w, const kvg_place *places, kvk_range run, uint64_t row)
{
    const kvk_layer *layer = places->layer;
    uint64_t rows = (uint64_t)range_size(run);
    kvk_output outputs[KVK_MAX_TENSORS] = {0};
    uint8_t *next = w->job->buffer;
    for (size_t t = 0; t < layer->tensor_count; t++) {
        const kvg_tensor *tensor = tensor_at(w, places[t]);
        ptrdiff_t column = (ptrdiff_t)(rows * tensor->element_bytes);
        outputs[t] = (kvk_output){.data = next,
                                  .token_stride = tensor->element_bytes,
                                  .head_stride = column * layer->tensors[t].head_size,
                                  .element_stride = column};
        next += rows * tensor->row_bytes;
    }
    TRY(kvk_read_layer(w->job->session, layer->number, &run, outputs, layer->tensor_count));
    for (size_t t = 0; t < layer->tensor_count; t++) {
        kvf_array array = array_of(&w->state.sections[places[t].section], tensor_at(w, places[t]));
        TRY(kvf_export_rows(w->job, &array, row, rows, outputs[t].data));
    }
    return KVK_OK;
}

/* Writes the rows from `row` on, each to its cell. */
static kvk_status write_cells(const writer *w, const kvg_place *places, kvk_range run, int64_t row)
{
    int64_t swapped = places->section == 0 ? w->swapped : KVK_UNSET;
    while (run.begin < run.end) {
        int64_t rows = range_size(run), cell = row;
        if (swapped != KVK_UNSET && row <= swapped + 1) {
            rows = row < swapped ? min64(rows, swapped - row) : 1;
            cell = row < swapped ? row : 2 * swapped + 1 - row;
        }
        TRY(write_run(w, places, (kvk_range){run.begin, run.begin + rows}, (uint64_t)cell));
        run.begin += rows;
        row += rows;
    }
    return KVK_OK;
}

static kvk_status write_layer(const writer *w, const kvg_place *places)
{
    kvk_ranges held;
    TRY(kvk_held(w->job->session, places->layer->number, &held));
    int64_t row = w->state.sections[places->section].cell_count - kvk_ranges_size(&held);
    int64_t step = (int64_t)(w->job->room / kvf_layer_bytes(places->layer));
    for (kvk_range run = {0}; ranges_next_run(&held, step, &run); row += range_size(run)) {
        kvk_range wanted = {run.begin + max64(-row, 0), run.end};
        TRY(write_cells(w, places, wanted, max64(row, 0)));
    }
    return KVK_OK;
}

static kvk_status write_layers(const writer *w, size_t first_section)
{
    for (size_t i = 0; i < w->mapping.tensor_count; i += w->mapping.tensors[i].layer->tensor_count)
        if (w->mapping.tensors[i].section >= first_section)
            TRY(write_layer(w, &w->mapping.tensors[i]));
    return KVK_OK;
}

static kvk_status write_bytes(void *job, uint64_t offset, void *data, size_t size)
{
    return kvf_export_bytes(job, offset, data, size);
}

static kvk_status write_words(const writer *w, uint64_t *at, const void *words, size_t count)
{
    *at += count * sizeof(int32_t);
    return kvf_export_bytes(w->job, *at - count * sizeof(int32_t), words, count * sizeof(int32_t));
}

/* *end gets where the state ends. */
static kvk_status write_framing(writer *w, uint64_t *end)
{
    size_t listed = w->state.ids ? (size_t)w->count : 0;
    uint32_t tokens = (uint32_t)(listed + w->unread_count), media = 0;
    uint32_t start[] = {KVF_SLOT_MAGIC, w->state.version,
                        tokens + (w->packed ? KVF_PACKED_WORDS : 0)};
    uint32_t packing[] = {(uint32_t)KVF_PACKED_MARK, KVF_PACKED_VERSION, tokens};
    kvg_bytes bytes = {.context = w->job, .begin = sizeof start + start[2] * sizeof(int32_t)};
    TRY(kvg_state_write(&w->state, &bytes));
    *end = w->job->meter.total = bytes.end;
    uint64_t at = 0;
    TRY(write_words(w, &at, start, 3));
    TRY(write_words(w, &at, packing, w->packed ? 3 : 0));
    TRY(write_words(w, &at, w->state.ids, listed));
    TRY(write_words(w, &at, w->unread, w->unread_count));
    TRY(write_words(w, &at, &media, w->packed ? 1 : 0));
    bytes.move = write_bytes;
    return kvg_state_write(&w->state, &bytes);
}

/* Release 1.0.0 continues a slot that is shorter than its window only from a checkpoint. That is
 * the window's section again, as a state in memory, and then nothing of a draft model's. */
static kvk_status append_checkpoint(writer *w, uint64_t at)
{
    const kvg_section *window = window_section_of(&w->state);
    if (!window || window->cell_count < w->count || kvg_recurs(&w->state) ||
        w->state.version < KVG_LAST_VERSION)
        return KVK_OK;
    kvg_state alone = w->state;
    alone.sections[0] = *window;
    alone.section_count = 1;
    struct {
        uint32_t magic, version, checkpoints, tokens[2], first_position, last_position, bytes[2];
        uint32_t state_magic, sequence;
    } head = {KVG_CHECKPOINTS_MAGIC,
              1,
              1,
              {(uint32_t)w->count},
              .last_position = (uint32_t)w->count,
              .state_magic = KVG_STATE_MAGIC};
    const uint64_t no_draft[2] = {0};
    kvg_bytes bytes = {.context = w->job, .begin = at + sizeof head};
    TRY(kvg_state_write(&alone, &bytes));
    uint64_t size = bytes.end - bytes.begin + sizeof head.state_magic + sizeof head.sequence;
    memcpy(head.bytes, &size, sizeof size);
    w->job->meter.total = bytes.end + sizeof no_draft;
    bytes.move = write_bytes;
    TRY(kvf_export_bytes(w->job, at, &head, sizeof head));
    TRY(kvg_state_write(&alone, &bytes));
    TRY(write_layers(w, 1));
    return kvf_export_bytes(w->job, bytes.end, no_draft, sizeof no_draft);
}

static kvk_status write_slot(writer *w, const kvk_export_options *options)
{
    const kvk_session *session = w->job->session;
    TRY(kvg_unmap(&session->model, &session->layout, &w->memory, &w->state, &w->mapping));
    TRY(check_session(session, w->count));
    TRY(kvk_read_metadata(session, &w->metadata, &w->metadata_count));
    TRY(choose_version(w, options->slot_version));
    TRY(read_cells(w));
    TRY(read_ids(w));
    TRY(read_unread(w));
    TRY(lay_out(w, options));
    if (!options->continued)
        guard_window(w);
    TRY(mark_inexact(w));
    uint64_t end = 0;
    TRY(write_framing(w, &end));
    TRY(write_layers(w, 0));
    for (size_t i = 0; i < w->mapping.state_count; i++) {
        const kvg_tensor *tensor = tensor_at(w, w->mapping.states[i]);
        TRY(kvf_export_state(w->job, session, i, tensor->row_bytes, tensor->offset));
    }
    return options->continued && options->masked_rows == 0 ? append_checkpoint(w, end) : KVK_OK;
}

kvk_status kvf_slot_write(kvf_export *job, const kvk_export_options *options)
{
    writer w = {.job = job, .count = kvk_ranges_size(&job->session->history.kept)};
    kvk_status status = write_slot(&w, options);
    arena_free(&w.memory);
    return status;
}
