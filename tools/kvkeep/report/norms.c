#include "kvkeep/report/norms.h"

#include "common/memory.h"
#include "common/text.h"
#include "kvkeep/progress.h"
#include "kvkeep/report/cell.h"
#include "kvkeep/show/show.h"

#include <stdlib.h>

enum {
    MAX_CELLS = 280000, /* which take 3 MB of the page */
    MAX_COLUMNS = 4096,
    CHUNK_NUMBERS = 1 << 18
};

static const char *const DRAWN[] = {"keys", "values"};

typedef struct survey {
    const kvk_session *session;
    json_t *page;
    kvk_ranges segments; /* what any layer holds; each starts a column */
    int64_t step;        /* positions to a column */
    uint64_t done, total;
    cell cells[MAX_COLUMNS];
} survey;

/* One tensor of one layer, while it is read. */
typedef struct strip {
    const kvk_layer *layer;
    size_t index, row_bytes, width;
    int64_t room;
    double *numbers;
} strip;

/* tensor_count if the layer has none. */
static size_t find_tensor(const kvk_layer *layer, const char *name)
{
    size_t index = 0;
    while (index < layer->tensor_count && strcmp(layer->tensors[index].name, name) != 0)
        index++;
    return index;
}

static void widen(kvk_layer *widest, const kvk_layer *layer)
{
    if (widest->tensor_count == 0)
        *widest = *layer;
    widest->sliding = widest->sliding && layer->sliding;
    widest->window = layer->window > widest->window ? layer->window : widest->window;
    widest->sinks = layer->sinks > widest->sinks ? layer->sinks : widest->sinks;
}

static void plan(survey *job)
{
    const kvk_session *session = job->session;
    kvk_layer widest = {0};
    int64_t strips = 0;
    for (size_t i = 0; i < session->layout.layer_count * COUNT(DRAWN); i++) {
        const kvk_layer *layer = &session->layout.layers[i / COUNT(DRAWN)];
        size_t index = find_tensor(layer, DRAWN[i % COUNT(DRAWN)]);
        if (index == layer->tensor_count || KVK_IS_OPAQUE(layer->tensors[index].dtype))
            continue;
        kvk_ranges held = show_held(session, layer);
        job->total += kvk_row_bytes(&layer->tensors[index]) * (uint64_t)kvk_ranges_size(&held);
        widen(&widest, layer);
        strips++;
    }
    if (strips == 0)
        return;
    job->segments = kvk_layer_holds(&widest, &session->history.kept, session->position);
    int64_t columns = MAX_CELLS / strips < MAX_COLUMNS ? MAX_CELLS / strips : MAX_COLUMNS;
    /* Each segment may end with a column that is not full. */
    job->step += kvk_ranges_size(&job->segments) / (columns - KVK_MAX_RANGES);
}

static int64_t columns_in(const survey *job, kvk_range segment)
{
    return (segment.end - segment.begin + job->step - 1) / job->step;
}

static void record(survey *job, int64_t position, cell found)
{
    const kvk_range *segment = job->segments.at;
    int64_t column = 0;
    for (; position >= segment->end; segment++)
        column += columns_in(job, *segment);
    found.offset = (uint32_t)((position - segment->begin) % job->step);
    cell_merge(&job->cells[column + (position - segment->begin) / job->step], found);
}

static kvk_status read_rows(survey *job, const strip *source, kvk_range range)
{
    const kvk_layer *layer = source->layer;
    kvk_output outputs[KVK_MAX_TENSORS] = {0};
    outputs[source->index] = (kvk_output){.data = source->numbers, .dtype = KVK_F64};
    TRY(kvk_read_layer(job->session, layer->number, &range, outputs, layer->tensor_count));
    const double *row = source->numbers;
    for (int64_t at = range.begin; at < range.end; at++, row += source->width)
        record(job, at, cell_of_row(row, source->width));
    return KVK_OK;
}

/* Damage is drawn, so it is narrowed down to the rows that it affects. */
static kvk_status read_chunk(survey *job, const strip *source, kvk_range range)
{
    kvk_status status = read_rows(job, source, range);
    if (status != KVK_DAMAGED)
        return status;
    if (!json_object_get(job->page, "damage"))
        json_object_set_new(job->page, "damage", text_json(kvk_error()));
    for (int64_t at = range.begin; at < range.end; at++) {
        status = read_rows(job, source, (kvk_range){at, at + 1});
        if (status == KVK_DAMAGED)
            record(job, at, (cell){.kind = CELL_DAMAGED});
        else
            TRY(status);
    }
    return KVK_OK;
}

static kvk_status read_strip(survey *job, const strip *source)
{
    kvk_ranges held = show_held(job->session, source->layer);
    for (size_t i = 0; i < held.count; i++) {
        for (int64_t at = held.at[i].begin; at < held.at[i].end; at += source->room) {
            int64_t count = held.at[i].end - at < source->room ? held.at[i].end - at : source->room;
            TRY(read_chunk(job, source, (kvk_range){at, at + count}));
            job->done += (uint64_t)count * source->row_bytes;
            TRY(progress_step(job->done, job->total));
        }
    }
    return KVK_OK;
}

static kvk_status add_cells(survey *job, const kvk_layer *layer, size_t index, json_t *row)
{
    const kvk_tensor *tensor = &layer->tensors[index];
    strip source = {.layer = layer,
                    .index = index,
                    .row_bytes = (size_t)kvk_row_bytes(tensor),
                    .width = (size_t)tensor->heads * tensor->head_size};
    source.room = (int64_t)((CHUNK_NUMBERS + source.width - 1) / source.width);
    source.numbers = must(malloc((size_t)source.room * source.width * sizeof *source.numbers));
    size_t columns = 0;
    for (size_t i = 0; i < job->segments.count; i++)
        columns += (size_t)columns_in(job, job->segments.at[i]);
    memset(job->cells, 0, columns * sizeof *job->cells);
    kvk_status status = read_strip(job, &source);
    json_object_set_new(row, "cells", cells_json(job->cells, columns));
    free(source.numbers);
    return status;
}

/* A row names its layer by index in the layout, and has no cells if it is opaque. */
static kvk_status add_map(survey *job, json_t *maps, const char *name)
{
    const kvk_layout *layout = &job->session->layout;
    json_t *rows = json_array();
    json_object_set_new(maps, name, rows);
    for (size_t i = 0; i < layout->layer_count; i++) {
        const kvk_layer *layer = &layout->layers[i];
        size_t index = find_tensor(layer, name);
        if (index == layer->tensor_count)
            continue;
        json_t *row = json_pack("{sI}", "layer", (json_int_t)i);
        json_array_append_new(rows, row);
        if (!KVK_IS_OPAQUE(layer->tensors[index].dtype))
            TRY(add_cells(job, layer, index, row));
    }
    return KVK_OK;
}

kvk_status norms_add(json_t *page, const kvk_session *session)
{
    survey job = {.session = session, .page = page, .step = 1};
    plan(&job);
    json_t *maps = json_object();
    json_object_set_new(page, "step", json_integer(job.step));
    json_object_set_new(page, "segments", show_ranges_json(job.segments));
    json_object_set_new(page, "maps", maps);
    for (size_t i = 0; i < COUNT(DRAWN); i++)
        TRY(add_map(&job, maps, DRAWN[i]));
    return KVK_OK;
}
