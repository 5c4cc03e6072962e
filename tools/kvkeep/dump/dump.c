#include "base/ranges.h"
#include "common/human.h"
#include "common/outcome.h"
#include "common/output.h"
#include "common/store.h"
#include "common/values.h"
#include "kvkeep/dump/follow.h"
#include "kvkeep/dump/state.h"
#include "kvkeep/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static struct {
    int64_t layer, head;
    const char *tensor, *checkpoint, *tokenizer;
    kvk_range range;
    bool csv, follow, ids, state, no_rows;
} flags = {.layer = KVK_UNSET, .head = KVK_UNSET, .range = {0, INT64_MAX}};

static vocabulary *words;

/* layer_count if there is no such layer. */
static size_t chosen_layer(const kvk_layout *layout)
{
    for (size_t i = 0; i < layout->layer_count; i++) {
        const kvk_layer *layer = &layout->layers[i];
        if (flags.layer == KVK_UNSET ? layer->state_count || !flags.state
                                     : layer->number == flags.layer)
            return i;
    }
    return flags.layer == KVK_UNSET ? 0 : layout->layer_count;
}

static kvk_status no_such_layer(const kvk_session *session)
{
    const kvk_layout *layout = &session->layout;
    return kvk_fail(
        KVK_NOT_FOUND,
        "session \"%s\" has no layer %" PRId64 "; it has %s, numbered %" PRIu32 " to %" PRIu32,
        session->name, flags.layer, human_count((int64_t)layout->layer_count, "layer").text,
        layout->layers[0].number, layout->layers[layout->layer_count - 1].number);
}

static kvk_status no_such_tensor(const kvk_session *session, const kvk_layer *layer)
{
    phrase names = {""};
    for (size_t i = 0; i < layer->tensor_count; i++)
        phrase_add(&names, "%s%s", i ? ", " : "", layer->tensors[i].name);
    return kvk_fail(KVK_NOT_FOUND,
                    "layer %" PRIu32 " of session \"%s\" has no per-token tensor \"%s\"; it has %s",
                    layer->number, session->name, flags.tensor, *names.text ? names.text : "none");
}

static kvk_status add_column(dump *job, const kvk_layer *layer, size_t index)
{
    const kvk_tensor *tensor = &layer->tensors[index];
    bool one_head = flags.head != KVK_UNSET;
    if (one_head && flags.head >= tensor->heads)
        return kvk_fail(KVK_NOT_FOUND,
                        "there is no head %" PRId64 ": tensor \"%s\" of layer %" PRIu32
                        " has %s, numbered from 0",
                        flags.head, tensor->name, layer->number,
                        human_count(tensor->heads, "head").text);
    dump_column *column = &job->columns[job->column_count++];
    *column = (dump_column){
        .dtype = tensor->dtype,
        .tensor = index,
        .row_bytes = (size_t)kvk_row_bytes(tensor),
        .first = one_head ? (size_t)flags.head * tensor->head_size : 0,
        .count = (size_t)tensor->head_size * (one_head ? 1 : tensor->heads),
    };
    snprintf(column->name, sizeof column->name, "%s", tensor->name);
    job->bytes_total += column->row_bytes * (uint64_t)kvk_ranges_size(&job->positions);
    return KVK_OK;
}

/* Sets `note` to the reason, if there is nothing to print though the session has something. */
static kvk_status plan(dump *job, size_t index, phrase *note)
{
    const kvk_session *session = job->reader.session;
    if (job->ids && !session->has_ids)
        return kvk_fail(KVK_NOT_FOUND, "session \"%s\" has no token ids", session->name);
    const kvk_layer *layer = &session->layout.layers[index];
    job->reader.layer = layer->number;
    job->seq_len = session->seq_len;
    kvk_ranges held = {0};
    if (layer->tensor_count || job->no_rows)
        TRY(dump_held(job, &held));
    job->positions = ranges_within(&held, flags.range);
    if (job->no_rows)
        return KVK_OK;
    for (size_t i = 0; i < layer->tensor_count; i++)
        if (!flags.tensor || strcmp(flags.tensor, layer->tensors[i].name) == 0)
            TRY(add_column(job, layer, i));
    if (flags.tensor && job->column_count == 0)
        return no_such_tensor(session, layer);
    if (layer->tensor_count == 0) {
        phrase_add(note, "layer %" PRIu32 " has only state; give --state, or another --layer",
                   layer->number);
        return flags.follow ? kvk_fail(KVK_NOT_FOUND, "%s", note->text) : KVK_OK;
    }
    bool more_to_come = flags.follow && flags.range.end > session->position;
    if (held.count && job->positions.count == 0 && !more_to_come)
        phrase_add(note, "nothing in that range: layer %" PRIu32 " holds positions %s",
                   layer->number, human_ranges(&held).text);
    return KVK_OK;
}

static kvk_status print(dump *job)
{
    if (flags.follow)
        return dump_follow(job, flags.range);
    /* A bar would run through rows on the terminal, or through a pager's screen. */
    struct stat target;
    if (fstat(STDOUT_FILENO, &target) != 0 || !S_ISREG(target.st_mode))
        return dump_all(job);
    progress_begin("dumping");
    return progress_end(dump_all(job));
}

/* A position counts before a label, and of equal labels the newest. */
static kvk_status go_to_checkpoint(row_reader *reader)
{
    const kvk_checkpoint *all = NULL;
    size_t count = 0;
    TRY(kvk_read_checkpoints(reader->session, &all, &count));
    int64_t position = KVK_UNSET, labelled = 0;
    bool numeric = parse_natural(flags.checkpoint, &position) == KVK_OK;
    for (size_t i = 0; i < count; i++) {
        if (numeric && all[i].position == position)
            return rows_go_back(reader, position);
        if (*all[i].label && strcmp(all[i].label, flags.checkpoint) == 0)
            labelled = all[i].position;
    }
    if (labelled)
        return rows_go_back(reader, labelled);
    return kvk_fail(KVK_NOT_FOUND,
                    "session \"%s\" has no checkpoint \"%s\"; kvkeep checkpoints lists its %zu",
                    reader->name, flags.checkpoint, count);
}

static kvk_status print_chosen(dump *job, phrase *note)
{
    if (flags.checkpoint)
        TRY(go_to_checkpoint(&job->reader));
    const kvk_session *session = job->reader.session;
    size_t index = chosen_layer(&session->layout);
    if (index == session->layout.layer_count)
        return no_such_layer(session);
    if (flags.state)
        return dump_state(job, index, flags.tensor);
    TRY(plan(job, index, note));
    return print(job);
}

static kvk_status dump_layer(const invocation *call, kvk_store *store)
{
    dump job = {.form = call->json ? DUMP_JSON : DUMP_TABLE,
                .ids = flags.ids || flags.no_rows || words,
                .no_rows = flags.no_rows};
    if (flags.csv)
        job.form = DUMP_CSV;
    phrase note = {""};
    kvk_status status = rows_open(&job.reader, store, call->operands[1]);
    job.reader.words = words;
    job.reader.texts = json_array();
    if (status == KVK_OK)
        status = print_chosen(&job, &note);
    json_decref(job.reader.texts);
    rows_close(&job.reader);
    if (status != KVK_OK)
        output_discard();
    else if (*note.text)
        output_message(note.text);
    return status;
}

static kvk_status check(const invocation *call)
{
    if (flags.csv && call->json)
        return kvk_fail(KVK_INVALID, "give --csv or --json, not both");
    if (flags.checkpoint && flags.follow)
        return kvk_fail(KVK_INVALID, "a checkpoint gains no rows, so --follow cannot go with it");
    bool by_position = flags.range.begin > 0 || flags.range.end < INT64_MAX;
    if (flags.state && (flags.follow || flags.ids || flags.head != KVK_UNSET || by_position))
        return kvk_fail(KVK_INVALID,
                        "--follow, --ids, --head and --range are for rows, not --state");
    if (flags.state && (flags.tokenizer || flags.no_rows))
        return kvk_fail(KVK_INVALID, "--tokenizer and --no-rows are for tokens, not --state");
    if (flags.no_rows && (flags.layer != KVK_UNSET || flags.head != KVK_UNSET || flags.tensor))
        return kvk_fail(KVK_INVALID, "--layer, --head and --tensor choose rows; drop --no-rows");
    return KVK_OK;
}

static kvk_status run(const invocation *call)
{
    kvk_status status = vocabulary_open(flags.tokenizer, &words);
    if (status == KVK_OK)
        status = store_use(call, dump_layer);
    vocabulary_close(words);
    return outcome_tell(status);
}

const command dump_command = {
    .name = "dump",
    .operands = {"STORE", "SESSION"},
    .summary = "Print the rows of a layer",
    .details = "Prints a row for each position held, with the heads side by side. Numbers have\n"
               "the fewest digits that read back exactly in their dtype. Quantised rows are\n"
               "decoded, and opaque ones are hexadecimal.",
    .example = "kvkeep dump cache chat --layer 0 --head 0 --range 0:10",
    .access = KVK_INSPECT,
    .flags =
        {
            {"layer", "L", parse_natural, &flags.layer, "the layer's number (default: the first)"},
            {"head", "H", parse_natural, &flags.head, "only this head, counting from 0"},
            {"tensor", "NAME", parse_text, &flags.tensor, "only this tensor, such as keys"},
            {"range", "A:B", parse_range, &flags.range,
             "only positions from A and below B; each is optional"},
            {"ids", NULL, parse_switch, &flags.ids, "print token ids beside the rows"},
            TOKENIZER_FLAG(&flags.tokenizer),
            {"no-rows", NULL, parse_switch, &flags.no_rows, "print only the tokens"},
            {"state", NULL, parse_switch, &flags.state, "print the layer's state instead of rows"},
            {"checkpoint", "WHICH", parse_text, &flags.checkpoint,
             "as it was at a checkpoint: its position or label"},
            {"csv", NULL, parse_switch, &flags.csv, "print CSV"},
            {"follow", NULL, parse_switch, &flags.follow,
             "then wait, and print rows as they are appended"},
        },
    .check = check,
    .run = run,
};
