#include "kvkeep/inspect/stats.h"

#include "common/memory.h"
#include "kvkeep/inspect/figures.h"
#include "kvkeep/inspect/scan.h"
#include "kvkeep/inspect/spot.h"
#include "kvkeep/inspect/stats_summary.h"

#include <math.h>
#include <stdlib.h>

/* One head of a per-token tensor, or a whole state tensor. */
typedef struct head_stats {
    tally numbers;
    spot first_bad;
    double first_bad_value;
    /* Of each position's largest magnitude, unless that is 0. Their geometric mean hardly moves
     * for a spike, which would hide in an RMS that it had raised. */
    double log_peaks;
    uint64_t peak_count;
    uint64_t outliers; /* positions */
    spot first_outlier;
    double first_outlier_value;
} head_stats;

typedef struct survey {
    const stats_request *request;
    scan reader;
    head_stats all; /* only its counts and its first bad number are used */
    int64_t opaque;
    json_t *layers, *outliers;
} survey;

/* One head's elements at one position. */
typedef struct head_row {
    kvk_dtype dtype;
    const uint8_t *elements;
    size_t count;
    spot start;
} head_row;

static double usual_peak(const head_stats *head)
{
    return head->peak_count > 0 ? exp2(head->log_peaks / (double)head->peak_count) : 0;
}

static bool has_outliers(const head_stats *head)
{
    return tally_peak(&head->numbers) / STATS_OUTLIER_FACTOR > usual_peak(head);
}

static void note_first_bad(head_stats *head, const double *numbers, spot start)
{
    for (; isfinite(*numbers); numbers++)
        start.element++;
    head->first_bad = start;
    head->first_bad_value = *numbers;
}

static void take_row(head_stats *head, head_row row)
{
    double numbers[SCAN_RUN], peak = 0;
    for (size_t first = 0, step = 0; first < row.count; first += step, row.start.element += step) {
        step = scan_decode(row.dtype, row.elements, first, row.count, numbers);
        tally run = tally_of(numbers, step);
        if (run.finite < step && !head->first_bad.tensor)
            note_first_bad(head, numbers, row.start);
        tally_add(&head->numbers, &run);
        peak = fmax(peak, tally_peak(&run));
    }
    if (peak > 0) {
        head->log_peaks += log2(peak);
        head->peak_count++;
    }
}

static void find_outlier(head_stats *head, head_row row)
{
    double numbers[SCAN_RUN], usual = usual_peak(head);
    if (!has_outliers(head))
        return;
    for (size_t first = 0, step = 0; first < row.count; first += step) {
        step = scan_decode(row.dtype, row.elements, first, row.count, numbers);
        for (size_t i = 0; i < step; i++) {
            if (!isfinite(numbers[i]) || fabs(numbers[i]) / STATS_OUTLIER_FACTOR <= usual)
                continue;
            if (head->outliers++ == 0) {
                head->first_outlier = row.start;
                head->first_outlier.element = first + i;
                head->first_outlier_value = numbers[i];
            }
            return;
        }
    }
}

typedef void (*row_visitor)(head_stats *head, head_row row);

/* A search for bad numbers takes all of a tensor's heads as one. */
static size_t heads_kept(const survey *work, const kvk_tensor *tensor)
{
    return work->request->only_bad ? 1 : tensor->heads;
}

static void visit_batch(const survey *work, const kvk_layer *layer, size_t t, kvk_range batch,
                        head_stats *heads, row_visitor visit)
{
    const kvk_tensor *tensor = &layer->tensors[t];
    uint64_t head_bytes = kvk_dtype_bytes(tensor->dtype, tensor->head_size);
    head_row row = {tensor->dtype, work->reader.rows[t], tensor->head_size,
                    spot_in_rows(layer, t, batch.begin, 0)};
    for (; row.start.position < batch.end; row.start.position++)
        for (row.start.head = 0; row.start.head < tensor->heads; row.start.head++) {
            visit(&heads[work->request->only_bad ? 0 : row.start.head], row);
            row.elements += head_bytes;
        }
}

/* `heads` has those of all the layer's tensors, one after another. */
static kvk_status visit_rows(survey *work, const kvk_layer *layer, head_stats *heads,
                             row_visitor visit)
{
    kvk_ranges held;
    TRY(kvk_held(work->reader.session, layer->number, &held));
    for (kvk_range batch = {0}; ranges_next_common(&held, &held, work->request->range, &batch);) {
        batch = scan_batch(layer, batch);
        TRY(scan_rows(&work->reader, layer, batch));
        head_stats *next = heads;
        for (size_t t = 0; t < layer->tensor_count; next += heads_kept(work, &layer->tensors[t++]))
            if (!KVK_IS_OPAQUE(layer->tensors[t].dtype))
                visit_batch(work, layer, t, batch, next, visit);
    }
    return KVK_OK;
}

static void add_head(head_stats *total, const head_stats *part)
{
    tally_add(&total->numbers, &part->numbers);
    if (spot_is_before(&part->first_bad, &total->first_bad)) {
        total->first_bad = part->first_bad;
        total->first_bad_value = part->first_bad_value;
    }
}

static json_t *head_json(const head_stats *head)
{
    json_t *result = tally_json(&head->numbers);
    json_object_set_new(result, "first_bad_position", spot_position_json(&head->first_bad));
    return result;
}

static json_t *outlier_json(const head_stats *head)
{
    json_t *result = spot_json(&head->first_outlier);
    json_object_update_new(result,
                           json_pack("{sf sf sI}", "value", head->first_outlier_value, "usual",
                                     usual_peak(head), "count", (json_int_t)head->outliers));
    return result;
}

/* Takes a tensor into the totals, and describes it in `list`. State has no `heads`. */
static void add_tensor(survey *work, json_t *list, const char *name, kvk_dtype dtype,
                       const head_stats *parts, size_t heads)
{
    head_stats total = {0};
    for (size_t i = 0; i < (heads > 0 ? heads : 1); i++)
        add_head(&total, &parts[i]);
    add_head(&work->all, &total);
    work->opaque += KVK_IS_OPAQUE(dtype) ? 1 : 0;
    if (work->request->only_bad)
        return;
    json_t *each = json_array();
    for (size_t i = 0; i < heads && !KVK_IS_OPAQUE(dtype); i++) {
        json_array_append_new(each, head_json(&parts[i]));
        if (parts[i].outliers > 0)
            json_array_append_new(work->outliers, outlier_json(&parts[i]));
    }
    json_t *tensor =
        json_pack("{ss ss sb}", "name", name, "dtype", kvk_dtype_name(dtype), "state", heads == 0);
    json_object_update_new(tensor, head_json(&total));
    json_object_set_new(tensor, "heads", each);
    json_array_append_new(list, tensor);
}

static kvk_status survey_rows(survey *work, const kvk_layer *layer, json_t *list)
{
    size_t count = 0;
    for (size_t t = 0; t < layer->tensor_count; t++)
        count += heads_kept(work, &layer->tensors[t]);
    if (count == 0 || (work->request->only_checkpoint && !layer->sliding))
        return KVK_OK;
    head_stats *heads = must(calloc(count, sizeof *heads)), *next = heads;
    kvk_status status = visit_rows(work, layer, heads, take_row);
    bool again = false;
    for (size_t i = 0; i < count && !work->request->only_bad; i++)
        again |= has_outliers(&heads[i]);
    uint64_t done = work->reader.done;
    if (status == KVK_OK && again)
        status = visit_rows(work, layer, heads, find_outlier);
    work->reader.done = done;
    for (const kvk_tensor *tensor = layer->tensors; tensor < layer->tensors + layer->tensor_count;
         tensor++) {
        add_tensor(work, list, tensor->name, tensor->dtype, next, heads_kept(work, tensor));
        next += heads_kept(work, tensor);
    }
    free(heads);
    return status;
}

static kvk_status survey_state(survey *work, const kvk_layer *layer, size_t index, json_t *list)
{
    const kvk_state_tensor *tensor = &layer->states[index];
    uint64_t count = KVK_IS_OPAQUE(tensor->dtype) ? 0 : scan_state_elements(tensor);
    head_stats whole = {0};
    for (uint64_t first = 0; first < count; first += scan_state_batch(tensor, first)) {
        TRY(scan_state(&work->reader, layer, index, first));
        take_row(&whole,
                 (head_row){tensor->dtype, work->reader.rows[0], scan_state_batch(tensor, first),
                            spot_in_state(work->reader.session, layer, index, first)});
    }
    add_tensor(work, list, tensor->name, tensor->dtype, &whole, 0);
    return KVK_OK;
}

static kvk_status survey_layer(survey *work, const kvk_layer *layer)
{
    json_t *list = json_array();
    json_array_append_new(
        work->layers, json_pack("{sI so}", "layer", (json_int_t)layer->number, "tensors", list));
    TRY(survey_rows(work, layer, list));
    int64_t last = work->reader.session->state_position - 1;
    if (last < work->request->range.begin || last >= work->request->range.end)
        return KVK_OK;
    for (size_t i = 0; i < layer->state_count; i++)
        TRY(survey_state(work, layer, i, list));
    return KVK_OK;
}

static json_t *result_json(const survey *work)
{
    const head_stats *all = &work->all;
    uint64_t count = all->numbers.finite + all->numbers.nan + all->numbers.inf;
    json_t *first = spot_json(&all->first_bad);
    if (all->first_bad.tensor)
        json_object_set_new(first, "value", figure_json(all->first_bad_value));
    return json_pack("{sb sI sI sI so sI sO sO}", "finite", !all->first_bad.tensor, "count",
                     (json_int_t)count, "nan", (json_int_t)all->numbers.nan, "inf",
                     (json_int_t)all->numbers.inf, "first_bad", first, "opaque_tensors",
                     (json_int_t)work->opaque, "outliers", work->outliers, "layers", work->layers);
}

kvk_status stats_collect(const kvk_session *session, const stats_request *request, json_t **result)
{
    survey work = {request, {.session = session}, .layers = json_array(), .outliers = json_array()};
    kvk_status status = KVK_OK;
    for (size_t i = 0; i < session->layout.layer_count && status == KVK_OK; i++)
        if (request->layer == KVK_UNSET || request->layer == session->layout.layers[i].number)
            status = survey_layer(&work, &session->layout.layers[i]);
    *result = status == KVK_OK ? result_json(&work) : NULL;
    json_decref(work.layers);
    json_decref(work.outliers);
    scan_end(&work.reader);
    return status;
}

phrase stats_describe_bad(const json_t *result)
{
    phrase words = {""};
    phrase_add(&words, "%s and %s; the first is at %s",
               human_count(figure_integer(result, "nan"), "NaN").text,
               human_count(figure_integer(result, "inf"), "infinite number").text,
               spot_describe(json_object_get(result, "first_bad")).text);
    return words;
}
