/* Writes some of a session's rows as one array: [layer][tensor][head][token][element]. */
#include "formats/npy/npy.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    HEADER_BYTES = 192, /* a multiple of 64, with room for any shape */
    TEXT_AT = 10
};

static const char *const descriptions[] = {
    [KVK_F64] = "<f8", [KVK_F32] = "<f4", [KVK_F16] = "<f2", [KVK_I8] = "|i1",
    [KVK_I16] = "<i2", [KVK_I32] = "<i4", [KVK_I64] = "<i8", [KVK_U8] = "|u1",
    [KVK_U16] = "<u2", [KVK_U32] = "<u4", [KVK_U64] = "<u8",
};

/* What each chosen tensor must have in common with the first. */
typedef struct selection {
    const kvk_export_options *options;
    const kvk_layer *first;
    kvk_tensor tensor; /* as it is written */
    kvk_ranges positions;
    uint64_t layers, tensors; /* the latter in each layer */
} selection;

static kvk_tensor as_written(kvk_tensor tensor)
{
    if (KVK_IS_OPAQUE(tensor.dtype))
        tensor.dtype = KVK_U8;
    else if (tensor.dtype > KVK_U64 || !descriptions[tensor.dtype])
        tensor.dtype = KVK_F32;
    return tensor;
}

static bool is_chosen(const kvk_export_options *options, const kvk_layer *layer, size_t t)
{
    return (options->layer == KVK_UNSET || options->layer == layer->number) &&
           (!options->tensor || strcmp(options->tensor, layer->tensors[t].name) == 0);
}

/* The file has no positions, so a range is never shortened, except at the session's end. */
static kvk_status choose_positions(const kvk_session *session, const kvk_layer *layer,
                                   kvk_range range, kvk_ranges *positions)
{
    TRY(kvk_held(session, layer->number, positions));
    if (range.begin == 0 && range.end == INT64_MAX)
        return KVK_OK;
    range.end = min64(range.end, session->position);
    if (range_size(range) <= 0)
        return FAIL(KVK_NOT_HELD,
                    "the range is empty, or has nothing below the session's end, %" PRId64,
                    session->position);
    *positions = (kvk_ranges){1, {range}};
    return KVK_OK;
}

static kvk_status check_alike(const selection *s, const kvk_layer *layer, kvk_tensor tensor)
{
    const kvk_tensor *first = &s->tensor;
    if (tensor.dtype == first->dtype && tensor.heads == first->heads &&
        tensor.head_size == first->head_size)
        return KVK_OK;
    return FAIL(KVK_INVALID,
                "the %s of layer %" PRIu32 " and the %s of layer %" PRIu32
                " differ in dtype or shape, so they make no one array; choose a %s",
                first->name, s->first->number, tensor.name, layer->number,
                layer == s->first ? "tensor" : "layer");
}

static kvk_status add_layer(selection *s, const kvk_session *session, const kvk_layer *layer)
{
    uint64_t tensors = 0;
    for (size_t t = 0; t < layer->tensor_count; t++) {
        if (!is_chosen(s->options, layer, t))
            continue;
        if (!s->first) {
            s->first = layer;
            s->tensor = as_written(layer->tensors[t]);
        }
        TRY(check_alike(s, layer, as_written(layer->tensors[t])));
        tensors++;
    }
    if (tensors == 0)
        return KVK_OK;
    kvk_ranges positions;
    TRY(choose_positions(session, layer, s->options->range, &positions));
    if (s->layers++ == 0) {
        s->positions = positions;
        s->tensors = tensors;
    }
    if (tensors != s->tensors)
        return FAIL(KVK_INVALID,
                    "layers %" PRIu32 " and %" PRIu32
                    " have different tensors; choose a layer or a tensor",
                    s->first->number, layer->number);
    if (positions.count != s->positions.count ||
        memcmp(positions.at, s->positions.at, positions.count * sizeof *positions.at) != 0)
        return FAIL(KVK_INVALID,
                    "layers %" PRIu32 " and %" PRIu32
                    " hold different positions; choose a layer, or a range that all hold",
                    s->first->number, layer->number);
    return KVK_OK;
}

static kvk_status choose(selection *s, const kvk_session *session)
{
    const kvk_export_options *options = s->options;
    bool has_layer = options->layer == KVK_UNSET;
    for (size_t i = 0; i < session->layout.layer_count; i++) {
        has_layer |= session->layout.layers[i].number == options->layer;
        TRY(add_layer(s, session, &session->layout.layers[i]));
    }
    if (!has_layer)
        return FAIL(KVK_NOT_FOUND, "it has no layer %" PRId64, options->layer);
    const char *subject = options->layer == KVK_UNSET ? "it" : "that layer";
    if (!s->first && options->tensor)
        return FAIL(KVK_NOT_FOUND, "%s has no per-token tensor \"%s\"", subject, options->tensor);
    if (!s->first)
        return FAIL(KVK_NOT_FOUND, "%s has only recurrent state; export safetensors", subject);
    return KVK_OK;
}

static kvk_status write_header(kvf_export *job, const selection *s)
{
    char header[HEADER_BYTES] = {
        '\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, (char)(HEADER_BYTES - TEXT_AT)};
    char layers[24] = "", tensors[24] = "";
    if (s->options->layer == KVK_UNSET)
        (void)snprintf(layers, sizeof layers, "%" PRIu64 ", ", s->layers);
    if (!s->options->tensor)
        (void)snprintf(tensors, sizeof tensors, "%" PRIu64 ", ", s->tensors);
    int end = TEXT_AT + snprintf(header + TEXT_AT, HEADER_BYTES - TEXT_AT,
                                 "{'descr': '%s', 'fortran_order': False, 'shape': (%s%s%" PRIu32
                                 ", %" PRId64 ", %" PRIu32 ")}",
                                 descriptions[s->tensor.dtype], layers, tensors, s->tensor.heads,
                                 kvk_ranges_size(&s->positions), s->tensor.head_size);
    memset(header + end, ' ', (size_t)(HEADER_BYTES - end));
    header[HEADER_BYTES - 1] = '\n';
    return kvf_output_write(&job->output, 0, header, sizeof header);
}

static kvk_status write_tensor(kvf_export *job, const selection *s, const kvk_layer *layer,
                               size_t t, const kvf_array *array)
{
    int64_t step = (int64_t)(job->room / kvk_row_bytes(&s->tensor));
    bool widened =
        !KVK_IS_OPAQUE(layer->tensors[t].dtype) && layer->tensors[t].dtype != s->tensor.dtype;
    uint64_t row = 0;
    for (kvk_range run = {0}; ranges_next_run(&s->positions, step, &run);) {
        uint64_t rows = (uint64_t)range_size(run);
        kvk_output outputs[KVK_MAX_TENSORS] = {0};
        outputs[t] = (kvk_output){.data = job->buffer,
                                  .token_stride = (ptrdiff_t)array->head_bytes,
                                  .head_stride = (ptrdiff_t)(rows * array->head_bytes),
                                  .dtype = widened ? KVK_F32 : 0};
        TRY(kvk_read_layer(job->session, layer->number, &run, outputs, layer->tensor_count));
        TRY(kvf_export_rows(job, array, row, rows, job->buffer));
        row += rows;
    }
    return KVK_OK;
}

/* As f32, a token can be wider than any that is stored. */
static kvk_status make_room(kvf_export *job, size_t bytes)
{
    if (bytes <= job->room)
        return KVK_OK;
    free(job->buffer);
    job->room = bytes;
    job->buffer = malloc(bytes);
    return job->buffer ? KVK_OK : FAIL_MEMORY();
}

kvk_status kvf_npy_write(kvf_export *job, const kvk_export_options *options)
{
    const kvk_layout *layout = &job->session->layout;
    selection s = {.options = options};
    TRY(choose(&s, job->session));
    TRY(make_room(job, kvk_row_bytes(&s.tensor)));
    TRY(write_header(job, &s));
    kvf_array array = {HEADER_BYTES, s.tensor.heads, (uint64_t)kvk_ranges_size(&s.positions),
                       head_bytes_of(&s.tensor)};
    uint64_t bytes = array.rows * kvk_row_bytes(&s.tensor);
    job->meter.total = s.layers * s.tensors * bytes;
    for (size_t i = 0; i < layout->layer_count; i++) {
        for (size_t t = 0; t < layout->layers[i].tensor_count; t++) {
            if (!is_chosen(options, &layout->layers[i], t))
                continue;
            TRY(write_tensor(job, &s, &layout->layers[i], t, &array));
            array.offset += bytes;
        }
    }
    return KVK_OK;
}
