/* A copy of a session in another dtype. One pass measures the error, and meets any number that the
 * dtype cannot hold before anything is written; a second makes the copy. */
#include "base/ranges.h"
#include "core/numeric/floats.h"
#include "session/write/copy.h"

#include <math.h>

#define BATCH_BYTES ((uint64_t)1 << 20U)

typedef struct error_sums {
    double largest, errors, numbers; /* the last two are of squares */
    uint64_t count;
} error_sums;

typedef struct converter {
    const kvk_session *session;
    kvk_convert_options options;
    arena memory;
    kvk_layout layout;
    uint8_t *stored; /* room for a batch of rows */
    uint64_t room;
    uint64_t measured, total; /* bytes of the rows that change */
    kvk_conversion *result;
} converter;

static bool is_integer(kvk_dtype dtype)
{
    return dtype >= KVK_I8 && dtype <= KVK_U64;
}

static bool is_key_or_value(const kvk_tensor *tensor)
{
    return strcmp(tensor->name, "keys") == 0 || strcmp(tensor->name, "values") == 0;
}

static bool changes(const converter *work, const kvk_tensor *tensor)
{
    const char *only = work->options.tensor;
    return tensor->dtype != work->options.dtype &&
           (only ? strcmp(tensor->name, only) == 0 : is_key_or_value(tensor));
}

static kvk_status tensor_check(const kvk_layer *layer, const kvk_tensor *tensor, kvk_dtype to)
{
    if (KVK_IS_OPAQUE(tensor->dtype))
        return FAIL(KVK_UNSUPPORTED,
                    "\"%s\" of layer %" PRIu32 " is %s, which is opaque to kvkeep and cannot be "
                    "converted",
                    tensor->name, layer->number, kvk_dtype_name(tensor->dtype));
    for (size_t t = 0; is_integer(tensor->dtype) && t < layer->tensor_count; t++)
        if (!is_key_or_value(&layer->tensors[t]))
            return FAIL(KVK_UNSUPPORTED,
                        "\"%s\" of layer %" PRIu32 " is %s, which may mean nothing without \"%s\"; "
                        "convert a cache that its engine has not quantised",
                        tensor->name, layer->number, kvk_dtype_name(tensor->dtype),
                        layer->tensors[t].name);
    if (kvk_dtype_bytes(to, tensor->head_size) == 0)
        return FAIL(KVK_WRONG_LAYOUT,
                    "\"%s\" of layer %" PRIu32 " has heads of %" PRIu32 ", but %s needs a multiple "
                    "of %d; use f16, bf16 or an f8 dtype",
                    tensor->name, layer->number, tensor->head_size, kvk_dtype_name(to), GROUP);
    return KVK_OK;
}

static kvk_status plan_layer(converter *work, const kvk_layer *from, kvk_layer *to)
{
    kvk_tensor *tensors = NULL;
    kvk_ranges held;
    ALLOC(&work->memory, tensors, from->tensor_count);
    TRY(kvk_held(work->session, from->number, &held));
    *to = *from;
    to->tensors = tensors;
    for (size_t t = 0; t < from->tensor_count; t++) {
        tensors[t] = from->tensors[t];
        if (!changes(work, &tensors[t]))
            continue;
        TRY(tensor_check(from, &tensors[t], work->options.dtype));
        uint64_t before = kvk_row_bytes(&tensors[t]), rows = (uint64_t)kvk_ranges_size(&held);
        tensors[t].dtype = work->options.dtype;
        work->room = before > work->room ? before : work->room;
        work->total += rows * before;
        work->result->bytes_after += rows * kvk_row_bytes(&tensors[t]) - rows * before;
        work->result->error_count++;
    }
    return KVK_OK;
}

static kvk_status update_plan(converter *work)
{
    kvk_layer *layers = NULL;
    work->layout = work->session->layout;
    work->room = BATCH_BYTES;
    work->result->bytes_before = work->result->bytes_after = work->session->bytes;
    ALLOC(&work->memory, layers, work->layout.layer_count);
    for (size_t i = 0; i < work->layout.layer_count; i++)
        TRY(plan_layer(work, &work->layout.layers[i], &layers[i]));
    work->layout.layers = layers;
    if (work->result->error_count == 0)
        return FAIL(KVK_INVALID, "it has no %s in a dtype other than %s, so nothing would change",
                    work->options.tensor ? work->options.tensor : "keys or values",
                    kvk_dtype_name(work->options.dtype));
    ALLOC(&work->memory, work->stored, work->room);
    return KVK_OK;
}

static void add_errors(error_sums *sums, const double *before, const double *after, size_t count)
{
    error_sums run = *sums;
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(before[i]))
            continue;
        double error = fabs(after[i] - before[i]);
        run.largest = error > run.largest ? error : run.largest;
        run.errors += error * error;
        run.numbers += before[i] * before[i];
        run.count++;
    }
    *sums = run;
}

/* It keeps the result in `to`, or else only adds its error to `sums`. */
static kvk_status convert_head(const kvk_tensor *tensor, const uint8_t *from, kvk_dtype dtype,
                               uint8_t *to, error_sums *sums)
{
    double before[FLOAT_RUN], after[FLOAT_RUN], encoded[FLOAT_RUN];
    for (size_t first = 0; first < tensor->head_size; first += FLOAT_RUN) {
        size_t step = (size_t)min64((int64_t)(tensor->head_size - first), FLOAT_RUN);
        TRY(kvk_decode(tensor->dtype, from + kvk_dtype_bytes(tensor->dtype, first), step, before));
        TRY(kvk_encode(dtype, before, step,
                       to ? to + kvk_dtype_bytes(dtype, first) : (uint8_t *)encoded));
        if (!sums)
            continue;
        TRY(kvk_decode(dtype, encoded, step, after));
        add_errors(sums, before, after, step);
    }
    return KVK_OK;
}

/* Converts the first rows of *range, as many as there is room for, and takes them from it. */
static kvk_status convert_batch(converter *work, const kvk_session *from, tensor_place place,
                                kvk_range *range, uint8_t *to, error_sums *sums)
{
    const kvk_tensor *tensor = &place.layer->tensors[place.index];
    int64_t end = min64(range->end, range->begin + (int64_t)(work->room / kvk_row_bytes(tensor)));
    uint64_t before = kvk_dtype_bytes(tensor->dtype, tensor->head_size);
    uint64_t after = kvk_dtype_bytes(work->options.dtype, tensor->head_size);
    TRY(copy_read_rows(NULL, from, place, (kvk_range){range->begin, end}, work->stored));
    for (uint64_t done = 0; range->begin < end; range->begin++)
        for (uint32_t head = 0; head < tensor->heads; head++, done++)
            if (convert_head(tensor, work->stored + done * before, work->options.dtype,
                             to ? to + done * after : NULL, sums) != KVK_OK)
                return FAIL(KVK_INVALID,
                            "position %" PRId64 ", layer %" PRIu32 ", %s, head %" PRIu32 ": %s",
                            range->begin, place.layer->number, tensor->name, head, kvk_error());
    return KVK_OK;
}

static kvk_status read_converted(void *context, const kvk_session *from, tensor_place place,
                                 kvk_range range, void *out)
{
    converter *work = context;
    kvk_tensor tensor = place.layer->tensors[place.index];
    if (!changes(work, &tensor))
        return copy_read_rows(NULL, from, place, range, out);
    tensor.dtype = work->options.dtype;
    for (kvk_range left = range; left.begin < left.end;) {
        uint64_t offset = (uint64_t)(left.begin - range.begin) * kvk_row_bytes(&tensor);
        TRY(convert_batch(work, from, place, &left, (uint8_t *)out + offset, NULL));
    }
    return KVK_OK;
}

static kvk_status measure_tensor(converter *work, tensor_place place, kvk_tensor_error *error)
{
    const kvk_tensor *tensor = &place.layer->tensors[place.index];
    error_sums sums = {0};
    kvk_ranges held;
    TRY(kvk_held(work->session, place.layer->number, &held));
    for (kvk_range *left = held.at; left < held.at + held.count; left++)
        while (left->begin < left->end) {
            int64_t begin = left->begin;
            TRY(convert_batch(work, work->session, place, left, NULL, &sums));
            work->measured += (uint64_t)(left->begin - begin) * kvk_row_bytes(tensor);
            TRY(progress_report(&work->options.progress, work->measured, 2 * work->total));
        }
    *error = (kvk_tensor_error){place.layer->number, tensor, sums.largest,
                                sums.count > 0 ? sqrt(sums.errors / (double)sums.count) : 0,
                                sums.numbers > 0 ? sqrt(sums.errors / sums.numbers) : 0};
    return KVK_OK;
}

static kvk_status measure(converter *work, arena *lasting)
{
    kvk_tensor_error *next = NULL;
    ALLOC(lasting, next, work->result->error_count);
    work->result->errors = next;
    const kvk_layout *layout = &work->session->layout;
    for (const kvk_layer *in = layout->layers; in < layout->layers + layout->layer_count; in++)
        for (size_t t = 0; t < in->tensor_count; t++)
            if (changes(work, &in->tensors[t]))
                TRY(measure_tensor(work, (tensor_place){in, t}, next++));
    return KVK_OK;
}

static bool report_writing(void *context, uint64_t done, uint64_t total)
{
    const converter *work = context;
    const kvk_progress *outer = &work->options.progress;
    double share = done < total ? (double)done / (double)total : 1;
    return !outer->report ||
           outer->report(outer->context, work->total + (uint64_t)(share * (double)work->total),
                         2 * work->total);
}

/* A name that is taken, or rows past the limit, are refused before the long work. */
static kvk_status destination_check(kvk_store *to, kvk_update empty)
{
    empty.flags = KVK_EXPECT_NEW | KVK_DRY_RUN;
    return kvk_append(to, &empty, NULL);
}

static kvk_status convert(converter *work, const found_session *found, kvk_store *to,
                          const char *name)
{
    kvk_dtype dtype = work->options.dtype;
    if (!kvk_dtype_name(dtype) || is_integer(dtype) || KVK_IS_OPAQUE(dtype))
        return FAIL(KVK_INVALID, "convert to f64, f32, f16, bf16, f8_e4m3, f8_e5m2, q8_0 or q4_0");
    ALLOC(&found->snapshot->memory, work->result, 1);
    TRY(error_in_session(update_plan(work), work->session->name));
    if (work->options.dry_run)
        return measure(work, &found->snapshot->memory);
    kvk_update update = kvk_update_init(name);
    update.layout = &work->layout;
    TRY(destination_check(to, update));
    TRY(measure(work, &found->snapshot->memory));
    update.inexact_from = 0;
    update.progress = (kvk_progress){report_writing, work};
    update.drops = work->options.drops;
    return copy_session(found, to, &update, (row_reader){read_converted, work});
}

kvk_status kvk_convert(const kvk_session *session, kvk_store *to, const char *name,
                       const kvk_convert_options *options, const kvk_conversion **conversion)
{
    const found_session *found = NULL;
    TRY(found_from(session, &found));
    REQUIRE(options);
    converter work = {.session = session, .options = kvk_convert_options_init(0)};
    TRY(options_take(&work.options, options, "kvk_convert_options"));
    kvk_read_options given = found->snapshot->options;
    found->snapshot->options.progress = (kvk_progress){0};
    kvk_status status = convert(&work, found, to, name);
    found->snapshot->options = given;
    arena_free(&work.memory);
    if (conversion)
        *conversion = status == KVK_OK ? work.result : NULL;
    return status;
}
