/* Memory is read once. Checking brings a run into the processor's cache, and copying takes it
 * from there. While one run is copied the next is checked, in the same loop, so that reading
 * and writing overlap. */
#include "session/read/unpack.h"

#include "base/ranges.h"
#include "core/numeric/finite.h"
#include "core/numeric/recast.h"
#include "core/paging.h"

/* Below this, what was read is likely to be used while it is still in the cache. */
#define STREAM_THRESHOLD ((uint64_t)16 << 20U)
/* How far ahead of the checksum memory is fetched: within a long section, and among short ones. */
#define AHEAD_WITHIN 1280
#define AHEAD_AMONG ((size_t)4 << 10U)
/* So many tokens of a transposed tensor make whole cache lines. */
#define WHOLE_LINES 32

/* One layer of consecutive records. It makes long lines in the destination, even if each record
 * holds a single token. */
typedef struct layer_run {
    const read_item *first, *end;
    size_t layer; /* within their group */
    const uint8_t *sections[BATCH_RECORDS];
} layer_run;

/* A server runs its weights through the cache before it comes to the pages that it has loaded. */
static bool streams(const copy_out *job)
{
    return job->pages || job->total >= STREAM_THRESHOLD;
}

static const lane_layer *layer_of(const layer_run *run)
{
    return &run->first->seen.record.group.layers[run->layer];
}

static size_t section_bytes(const layer_run *run, const read_item *in)
{
    return layer_section_bytes(layer_of(run), range_size(in->seen.record.rows));
}

static void begin_records(const read_batch *records, layer_run *at)
{
    const block_record *first = &(at->first = at->end)->seen.record;
    int64_t most_rows = max64((int64_t)(RECORD_TARGET / records->pass->lane->widest), 1);
    at->layer = 0;
    do
        at->sections[at->end - at->first] = record_sections(&at->end->seen.record);
    while (++at->end < records->at + records->count && at->end->seen.record.block == first->block &&
           at->end->first == at->first->first &&
           at->end->seen.positions.begin == at->end[-1].seen.positions.end &&
           at->end->seen.record.rows.end - first->rows.begin <= most_rows);
}

static bool is_wanted(const copy_out *job, const read_batch *records, const layer_run *at)
{
    int64_t index = layer_of(at) - records->pass->lane->layers;
    return layer_of(at) >= at->first->first && index < records->pass->layers.end &&
           copy_wants(job, layer_of(at));
}

/* Starts from one that has only its `end`, at the batch's first item. */
static bool next_layer_run(const copy_out *job, const read_batch *records, layer_run *at)
{
    do {
        if (at->first && at->layer + 1 < at->first->seen.record.group.count &&
            layer_of(at) + 1 - records->pass->lane->layers < records->pass->layers.end) {
            for (const read_item *in = at->first; in < at->end; in++)
                at->sections[in - at->first] =
                    record_next_section(&in->seen.record, at->layer, at->sections[in - at->first]);
            at->layer++;
        } else if (at->end < records->at + records->count) {
            begin_records(records, at);
        } else {
            return false;
        }
    } while (!is_wanted(job, records, at));
    return true;
}

typedef struct checker {
    vector_sum sum; /* first, so that its pointer leads here */
    const layer_run *run;
    const read_item *in; /* the run's end once all is sound */
    bool summing;        /* that record's section */
    bool failed;
} checker;

static const uint8_t *section_of(const checker *check, const read_item *in)
{
    return check->run->sections[in - check->run->first];
}

static void check_section(checker *check)
{
    uint64_t hash = check->summing ? vector_sum_end(&check->sum)
                                   : hash_bytes(section_of(check, check->in),
                                                section_bytes(check->run, check->in));
    check->summing = false;
    check->failed = !record_layer_has_hash(&check->in->seen.record, check->run->layer, hash);
    check->in += !check->failed;
}

/* Gives a streaming copy the next section to sum. */
static void supply(vector_sum *sum)
{
    checker *check = (checker *)sum;
    if (check->summing)
        check_section(check);
    const read_item *in = check->in;
    if (check->failed || in == check->run->end) {
        sum->runs_dry = NULL;
        return;
    }
    size_t size = section_bytes(check->run, in);
    if (size <= VECTOR_SUM_ABOVE) {
        check_section(check);
        return;
    }
    vector_sum_begin(sum, section_of(check, in), size);
    check->summing = true;
    /* The processor cannot guess where another record lies. */
    size_t later = size <= AHEAD_AMONG ? AHEAD_AMONG / size : 0;
    sum->upcoming = later > 0 && later < (size_t)(check->run->end - in)
                        ? (uintptr_t)section_of(check, in + later)
                        : (uintptr_t)sum->bytes + AHEAD_WITHIN;
}

static void check_begin(checker *check, const layer_run *run, bool needed)
{
    *check = (checker){.sum.runs_dry = supply, .run = run, .in = needed ? run->first : run->end};
}

static kvk_status check_finish(checker *check, const copy_out *job, const session_lane *from)
{
    while (check->in < check->run->end && !check->failed)
        check_section(check);
    if (!check->failed)
        return KVK_OK;
    const record_ref *seen = &check->in->seen;
    return record_fail_damaged(&job->session->shape, from, layer_of(check->run),
                               range_shift(seen->record.rows, seen->origin));
}

static kvk_status finite_check(const layer_run *from, size_t tensor, const packed_rows *runs)
{
    const lane_layer *member = layer_of(from);
    for (const read_item *in = from->first; in < from->end; in++, runs++)
        if (!finite_bytes(member->layer->tensors[tensor].dtype, runs->data,
                          runs->rows * member->row_bytes[tensor]))
            return FAIL(KVK_DAMAGED,
                        "layer %" PRIu32 " holds a NaN or an infinity within positions %s; "
                        "compute them again",
                        member->layer->number, range_describe(in->seen.positions).text);
    return KVK_OK;
}

/* Moves the next `rows` of the runs at *rest into `taken`, and returns how many runs those are. */
static size_t take_rows(packed_rows **rest, size_t rows, uint64_t row_bytes, packed_rows *taken)
{
    size_t count = 0;
    for (; rows > 0; count++) {
        packed_rows *run = *rest;
        taken[count] = (packed_rows){run->data, run->rows < rows ? run->rows : rows};
        rows -= taken[count].rows;
        run->rows -= taken[count].rows;
        run->data += taken[count].rows * row_bytes;
        *rest += run->rows == 0;
    }
    return count;
}

static grid output_grid(const lane_layer *member, size_t t, const kvk_output *to)
{
    return grid_of(&member->layer->tensors[t], member->row_bytes[t], to->token_stride,
                   to->head_stride, to->element_stride);
}

/* Where a run goes: rows of the outputs, or positions if there are pages. */
static kvk_range output_rows(const copy_out *job, const layer_run *run)
{
    kvk_range positions = {run->first->seen.positions.begin, run->end[-1].seen.positions.end};
    return job->pages ? positions : range_shift(positions, run->first->to_row - positions.begin);
}

/* All of a run's tensors at once: the more pages are looked up together, the less each costs. */
static void approach(const copy_out *job, const layer_run *run)
{
    const lane_layer *member = layer_of(run);
    for (size_t t = 0; t < member->layer->tensor_count; t++) {
        const kvk_output *to = copy_output(job, member, t);
        if (!to || recast_needed(&member->layer->tensors[t], to))
            continue;
        grid layout = output_grid(member, t, to);
        for (kvk_range rows = output_rows(job, run); rows.begin < rows.end;) {
            page_run page = paging_cut(job->pages, member->first_tensor + t, rows);
            grid_approach(&layout, (uint8_t *)to->data + page.offset + page.slot * layout.token,
                          (size_t)page.rows);
            rows.begin += page.rows;
        }
    }
}

/* Uses up one tensor's runs, a page at a time. */
static void scatter(const copy_out *job, const lane_layer *member, size_t t, kvk_range rows,
                    packed_rows *runs, vector_sum *sum)
{
    const kvk_tensor *tensor = &member->layer->tensors[t];
    const kvk_output *to = copy_output(job, member, t);
    grid layout = output_grid(member, t, to);
    while (rows.begin < rows.end) {
        page_run run = paging_cut(job->pages, member->first_tensor + t, rows);
        packed_rows taken[1 + BATCH_RECORDS];
        size_t count = take_rows(&runs, (size_t)run.rows, member->row_bytes[t], taken);
        kvk_output page = *to;
        page.data = (uint8_t *)to->data + run.offset;
        if (recast_needed(tensor, to))
            recast_scatter(tensor, taken, count, &page, run.slot);
        else
            grid_scatter(&layout, taken, count, (uint8_t *)page.data + run.slot * layout.token,
                         sum);
        rows.begin += run.rows;
    }
}

/* The last rows of a run, which are checked, and are copied with the next. Records end anywhere,
 * and a cache line that is written in two parts has to be fetched from memory first. */
typedef struct leftover {
    int64_t rows;
    const uint8_t *data[KVK_MAX_TENSORS];
} leftover;

static int64_t rows_to_leave(const copy_out *job, const layer_run *from, const layer_run *next)
{
    kvk_range last = from->end[-1].seen.positions;
    if (!job->pages || !next || layer_of(next) != layer_of(from) ||
        next->first->seen.positions.begin != last.end)
        return 0;
    return min64((last.end - job->pages->first) % WHOLE_LINES, range_size(last));
}

static kvk_status copy_layer_run(const copy_out *job, const layer_run *from, const layer_run *next,
                                 leftover *left, vector_sum *sum, uint64_t *copied)
{
    const lane_layer *member = layer_of(from);
    size_t count = (size_t)(from->end - from->first);
    packed_rows runs[1 + BATCH_RECORDS] = {0};
    kvk_range rows = output_rows(job, from);
    int64_t before = left->rows;
    left->rows = rows_to_leave(job, from, next);
    if (streams(job))
        approach(job, from);
    for (size_t t = 0; t < member->layer->tensor_count; t++) {
        for (size_t i = 0; i < count; i++) {
            const record_ref *seen = &from->first[i].seen;
            runs[1 + i] = (packed_rows){record_row(&seen->record, from->layer, from->sections[i], t,
                                                   seen->positions.begin - seen->origin),
                                        (size_t)range_size(seen->positions)};
        }
        const kvk_output *to = copy_output(job, member, t);
        if (!to && !job->checks_only)
            continue;
        *copied += (uint64_t)range_size(rows) * member->row_bytes[t];
        if (job->finite_only)
            TRY(finite_check(from, t, runs + 1));
        if (!to)
            continue;
        runs[0] = (packed_rows){left->data[t], (size_t)before};
        left->data[t] =
            runs[count].data + (runs[count].rows - (size_t)left->rows) * member->row_bytes[t];
        scatter(job, member, t, (kvk_range){rows.begin - before, rows.end - left->rows},
                runs + (before == 0), streams(job) ? sum : NULL);
    }
    return KVK_OK;
}

static kvk_status copy_layer_runs(const copy_out *job, const read_batch *records, uint64_t *copied)
{
    layer_run checked, next;
    checker check;
    leftover left = {0};
    next.first = NULL;
    next.end = records->at;
    bool more = next_layer_run(job, records, &next);
    check_begin(&check, &next, more && !job->skip_checksums);
    while (more) {
        TRY(check_finish(&check, job, records->pass->lane));
        checked = next;
        more = next_layer_run(job, records, &next);
        check_begin(&check, &next, more && !job->skip_checksums);
        TRY(copy_layer_run(job, &checked, more ? &next : NULL, &left, &check.sum, copied));
    }
    return KVK_OK;
}

kvk_status unpack(const copy_out *job, read_batch *records, uint64_t *copied)
{
    lane_place place = {.session = job->session, .lane = records->pass->lane};
    for (size_t i = 0; i < records->count; i++)
        __builtin_prefetch(records->at[i].seen.value.data);
    for (size_t i = 0; i < records->count; i++)
        TRY(lane_open_record(&place, records->at[i].first, &records->at[i].seen));
    uint64_t unwanted = 0;
    kvk_status status = copy_layer_runs(job, records, copied ? copied : &unwanted);
    if (streams(job))
        grid_finish();
    return status;
}
