/* Memory is read once. Checking brings a stretch into the processor's cache, and copying takes it
 * from there. While one stretch is copied the next is checked, in the same loop, so that reading
 * and writing overlap. */
#include "session/read/unpack.h"

#include "base/ranges.h"
#include "core/numeric/finite.h"
#include "core/numeric/recast.h"

/* Below this, what was read is likely to be used while it is still in the cache. */
#define STREAM_THRESHOLD ((uint64_t)16 << 20U)
/* How far ahead of the checksum memory is fetched: within a long section, and among short ones. */
#define AHEAD_WITHIN 1024
#define AHEAD_AMONG ((size_t)4 << 10U)

/* One layer of consecutive records. It makes long lines in the destination, even if each record
 * holds a single token. */
typedef struct stretch {
    const parcel *first, *end;
    size_t layer; /* within their part */
    const uint8_t *sections[LOAD_RECORDS];
} stretch;

static const slot *slot_of(const stretch *of)
{
    return &of->first->seen.record.part.slots[of->layer];
}

static size_t section_bytes(const stretch *of, const parcel *in)
{
    return layer_section_bytes(slot_of(of), range_size(in->seen.record.rows));
}

static void begin_group(const load *records, stretch *at)
{
    const record *first = &(at->first = at->end)->seen.record;
    int64_t most_rows = max64((int64_t)(RECORD_TARGET / records->pass->lane->widest), 1);
    at->layer = 0;
    do
        at->sections[at->end - at->first] = record_sections(&at->end->seen.record);
    while (++at->end < records->at + records->count && at->end->seen.record.block == first->block &&
           at->end->first == at->first->first &&
           at->end->seen.positions.begin == at->end[-1].seen.positions.end &&
           at->end->seen.record.rows.end - first->rows.begin <= most_rows);
}

static bool is_wanted(const copy_out *job, const load *records, const stretch *at)
{
    int64_t index = slot_of(at) - records->pass->lane->slots;
    return slot_of(at) >= at->first->first && index < records->pass->slots.end &&
           copy_wants(job, slot_of(at));
}

/* Starts from one that has only its `end`, at the load's first parcel. */
static bool next_stretch(const copy_out *job, const load *records, stretch *at)
{
    do {
        if (at->first && at->layer + 1 < at->first->seen.record.part.count &&
            slot_of(at) + 1 - records->pass->lane->slots < records->pass->slots.end) {
            for (const parcel *in = at->first; in < at->end; in++)
                at->sections[in - at->first] += section_bytes(at, in);
            at->layer++;
        } else if (at->end < records->at + records->count) {
            begin_group(records, at);
        } else {
            return false;
        }
    } while (!is_wanted(job, records, at));
    return true;
}

typedef struct checker {
    vector_sum sum; /* first, so that its pointer leads here */
    const stretch *of;
    const parcel *in; /* the stretch's end once all is sound */
    bool summing;     /* that record's section */
    bool failed;
} checker;

static const uint8_t *section_of(const checker *check, const parcel *in)
{
    return check->of->sections[in - check->of->first];
}

static void check_section(checker *check)
{
    uint64_t hash = check->summing ? vector_sum_end(&check->sum)
                                   : hash_bytes(section_of(check, check->in),
                                                section_bytes(check->of, check->in));
    check->summing = false;
    check->failed = !record_layer_has_hash(&check->in->seen.record, check->of->layer, hash);
    check->in += !check->failed;
}

/* Gives a streaming copy the next section to sum. */
static void supply(vector_sum *sum)
{
    checker *check = (checker *)sum;
    if (check->summing)
        check_section(check);
    const parcel *in = check->in;
    if (check->failed || in == check->of->end) {
        sum->runs_dry = NULL;
        return;
    }
    size_t size = section_bytes(check->of, in);
    if (size <= VECTOR_SUM_ABOVE) {
        check_section(check);
        return;
    }
    vector_sum_begin(sum, section_of(check, in), size);
    check->summing = true;
    /* The processor cannot guess where another record lies. */
    size_t later = size <= AHEAD_AMONG ? AHEAD_AMONG / size : 0;
    sum->upcoming = later > 0 && later < (size_t)(check->of->end - in)
                        ? (uintptr_t)section_of(check, in + later)
                        : (uintptr_t)sum->bytes + AHEAD_WITHIN;
}

static void check_begin(checker *check, const stretch *of, bool needed)
{
    *check = (checker){.sum.runs_dry = supply, .of = of, .in = needed ? of->first : of->end};
}

static kvk_status check_finish(checker *check, const copy_out *job, const lane *from)
{
    while (check->in < check->of->end && !check->failed)
        check_section(check);
    if (!check->failed)
        return KVK_OK;
    const sighting *seen = &check->in->seen;
    return record_fail_damaged(&job->session->shape, from, slot_of(check->of),
                               range_shift(seen->record.rows, seen->origin));
}

static kvk_status finite_check(const stretch *from, size_t tensor, const packed_rows *runs)
{
    const slot *of = slot_of(from);
    for (const parcel *in = from->first; in < from->end; in++, runs++)
        if (!finite_bytes(of->layer->tensors[tensor].dtype, runs->data,
                          runs->rows * of->row_bytes[tensor]))
            return FAIL(KVK_DAMAGED,
                        "layer %" PRIu32 " holds a NaN or an infinity within positions %s; "
                        "compute them again",
                        of->layer->number, range_describe(in->seen.positions).text);
    return KVK_OK;
}

static kvk_status copy_stretch(const copy_out *job, const stretch *from, vector_sum *sum,
                               uint64_t *copied)
{
    const slot *of = slot_of(from);
    size_t count = (size_t)(from->end - from->first);
    packed_rows runs[LOAD_RECORDS];
    size_t offsets[LOAD_RECORDS];
    memset(offsets, 0, count * sizeof *offsets);
    uint64_t rows =
        (uint64_t)(from->end[-1].seen.positions.end - from->first->seen.positions.begin);
    for (size_t t = 0; t < of->layer->tensor_count; t++) {
        for (size_t i = 0; i < count; i++) {
            const sighting *seen = &from->first[i].seen;
            int64_t skipped = seen->positions.begin - seen->origin - seen->record.rows.begin;
            runs[i] =
                (packed_rows){from->sections[i] + offsets[i] + of->row_bytes[t] * (uint64_t)skipped,
                              (size_t)range_size(seen->positions)};
            offsets[i] += tensor_section_bytes(of, t, range_size(seen->record.rows));
        }
        const kvk_output *to = copy_output(job, of, t);
        if (!to && !job->checks_only)
            continue;
        *copied += rows * of->row_bytes[t];
        if (job->finite_only)
            TRY(finite_check(from, t, runs));
        if (!to)
            continue;
        if (recast_needed(&of->layer->tensors[t], to)) {
            recast_scatter(&of->layer->tensors[t], runs, count, to, from->first->to_row);
            continue;
        }
        grid layout = grid_of(&of->layer->tensors[t], of->row_bytes[t], to->token_stride,
                              to->head_stride, to->element_stride);
        grid_scatter(&layout, runs, count, (uint8_t *)to->data + from->first->to_row * layout.token,
                     job->total >= STREAM_THRESHOLD ? sum : NULL);
    }
    return KVK_OK;
}

static kvk_status copy_stretches(const copy_out *job, const load *records, uint64_t *copied)
{
    stretch checked, next;
    checker check;
    next.first = NULL;
    next.end = records->at;
    bool more = next_stretch(job, records, &next);
    check_begin(&check, &next, more && !job->skip_checksums);
    while (more) {
        TRY(check_finish(&check, job, records->pass->lane));
        checked = next;
        more = next_stretch(job, records, &next);
        check_begin(&check, &next, more && !job->skip_checksums);
        TRY(copy_stretch(job, &checked, &check.sum, copied));
    }
    return KVK_OK;
}

kvk_status unpack(const copy_out *job, load *records, uint64_t *copied)
{
    lane_place place = {.session = job->session, .lane = records->pass->lane};
    for (size_t i = 0; i < records->count; i++)
        __builtin_prefetch(records->at[i].seen.value.data);
    for (size_t i = 0; i < records->count; i++)
        TRY(lane_open_record(&place, records->at[i].first, &records->at[i].seen));
    uint64_t unwanted = 0;
    kvk_status status = copy_stretches(job, records, copied ? copied : &unwanted);
    if (job->total >= STREAM_THRESHOLD)
        grid_finish();
    return status;
}
