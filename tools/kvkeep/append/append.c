#include "common/dropped.h"
#include "common/human.h"
#include "common/lines.h"
#include "common/output.h"
#include "common/store.h"
#include "common/values.h"
#include "kvkeep/append/spool.h"
#include "kvkeep/append/step.h"
#include "kvkeep/change.h"
#include "kvkeep/progress.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

static struct {
    int64_t window, sinks, expect_position, expect_revision;
    kvk_dtype dtype;
    kvk_model model;
    const char *scope;
    bool stream;
} flags = {
    .window = KVK_NO_WINDOW,
    .sinks = KVK_UNSET,
    .expect_position = KVK_UNSET,
    .expect_revision = KVK_UNSET,
};

typedef struct appender {
    const invocation *call;
    kvk_store *store; /* NULL until there is something good to put in a new one */
    lines input;
    shape shape;
    step step;
    kvk_update update;
    kvk_change change;
} appender;

static kvk_update update_from_flags(const char *session, const shape *wanted)
{
    kvk_update update = kvk_update_init(session);
    update.layout = &wanted->layout;
    update.model = flags.model.name ? &flags.model : NULL;
    update.scope = flags.scope;
    update.drops = dropped_collector();
    update.window = flags.window;
    update.sinks = flags.sinks;
    update.expect_position = flags.expect_position;
    update.expect_revision = flags.expect_revision;
    return update;
}

static kvk_status adopt_session(appender *job, kvk_snapshot *snapshot)
{
    const kvk_session *session = NULL;
    kvk_status status = kvk_find(snapshot, job->update.session, &session);
    if (status != KVK_OK)
        return status == KVK_NOT_FOUND ? KVK_OK : status;
    TRY(kvk_check(session, job->update.model, NULL));
    job->update.flags |= KVK_CONTINUE;
    return shape_adopt(&job->shape, job->update.session, session, flags.dtype);
}

/* Learns what the lines must look like, and creates nothing. */
static kvk_status look_at_store(appender *job)
{
    TRY(store_check_names(job->update.session, flags.model.name, flags.scope));
    kvk_open_options options = job->call->open;
    options.access = KVK_WRITE;
    kvk_status status = kvk_open(job->call->operands[0], &options, &job->store);
    if (status == KVK_NOT_FOUND && (flags.expect_position > 0 || flags.expect_revision > 0))
        return kvk_fail(
            KVK_CONFLICT,
            "conflict: session \"%s\" is expected to exist, but there is no store at %s",
            job->update.session, job->call->operands[0]);
    if (status != KVK_OK)
        return status == KVK_NOT_FOUND ? KVK_OK : status;
    kvk_snapshot *snapshot = NULL;
    TRY(kvk_snapshot_begin(job->store, NULL, &snapshot));
    status = adopt_session(job, snapshot);
    kvk_snapshot_end(snapshot);
    return status;
}

static kvk_status commit(appender *job, const unsigned char *bytes, const int32_t *ids,
                         int64_t tokens)
{
    kvk_input inputs[COUNT(job->shape.tensors)] = {0};
    kvk_update update = job->update;
    if (tokens > 0) {
        update.tokens = tokens;
        update.ids = job->shape.ids == IDS_PRESENT ? ids : NULL;
        update.inputs = inputs;
        update.input_count = job->shape.layer.tensor_count;
    }
    for (size_t i = 0; i < update.input_count; i++) {
        inputs[i].data = bytes + shape_offset(&job->shape, i);
        inputs[i].token_stride = (ptrdiff_t)job->step.size;
    }
    if (!job->store)
        TRY(kvk_open(job->call->operands[0], &job->call->open, &job->store));
    kvk_status status = kvk_append(job->store, &update, &job->change);
    return status == KVK_CONFLICT ? kvk_fail(status, "conflict: %s", kvk_error()) : status;
}

/* Leaves input.text NULL at the end. */
static kvk_status next_step(appender *job)
{
    lines *input = &job->input;
    TRY(lines_next(input));
    if (!input->text)
        return KVK_OK;
    return lines_blame(input, step_parse(&job->step, &job->shape, input->text, input->length));
}

static kvk_status spool_input(appender *job, spool *rows, spool *ids)
{
    for (;;) {
        TRY(progress_step(job->input.bytes_read, job->input.file_bytes));
        TRY(next_step(job));
        if (!job->input.text)
            break;
        TRY(spool_write(rows, job->step.bytes, job->step.size));
        if (job->shape.ids == IDS_PRESENT)
            TRY(spool_write(ids, &job->step.id, sizeof job->step.id));
    }
    /* Ctrl-C also ends the program that feeds a pipe, which looks like the end of the input. */
    TRY(progress_step(job->input.bytes_read, job->input.file_bytes));
    if (rows->size == 0 && !job->shape.session)
        return kvk_fail(KVK_INVALID, "%s is empty, so there is no line to start session \"%s\"",
                        job->input.name, job->update.session);
    TRY(spool_map(rows));
    return spool_map(ids);
}

static kvk_status append_whole(appender *job)
{
    spool rows = {0};
    spool ids = {0};
    progress_begin(isatty(fileno(job->input.file)) ? NULL : "reading");
    kvk_status status = progress_end(spool_input(job, &rows, &ids));
    if (status == KVK_OK) {
        int64_t tokens = rows.size ? (int64_t)(rows.size / job->step.size) : 0;
        job->update.progress = progress_begin("storing");
        status = progress_end(commit(job, rows.data, ids.data, tokens));
    }
    spool_close(&rows);
    spool_close(&ids);
    if (status == KVK_OK)
        change_print(job->call, &job->change, CHANGE_ADDED);
    return change_refused(status);
}

static kvk_status stream_lines(appender *job, int64_t *stored)
{
    for (;;) {
        TRY(next_step(job));
        if (!job->input.text)
            return KVK_OK;
        TRY(lines_blame(&job->input, commit(job, job->step.bytes, &job->step.id, 1)));
        ++*stored;
        job->update.flags |= KVK_CONTINUE;
        /* Whoever expects something of the first change wants no writer between the others. */
        if (flags.expect_position != KVK_UNSET)
            job->update.expect_position = job->change.position;
        if (flags.expect_revision != KVK_UNSET)
            job->update.expect_revision = job->change.revision;
        change_print(job->call, &job->change, CHANGE_ADDED);
        TRY(output_flush());
    }
}

static kvk_status append_stream(appender *job)
{
    int64_t stored = 0;
    kvk_status status = stream_lines(job, &stored);
    if (status == KVK_OK || stored == 0)
        return change_refused(status);
    return kvk_fail(status, "%s; stopped after storing %s", kvk_error(),
                    human_count(stored, "line").text);
}

static kvk_status run(const invocation *call)
{
    appender job = {.call = call};
    shape_init(&job.shape, flags.dtype);
    job.update = update_from_flags(call->operands[1], &job.shape);
    TRY(lines_open(&job.input, call->operands[2]));
    kvk_status status = change_refused(look_at_store(&job));
    if (status == KVK_OK)
        status = flags.stream ? append_stream(&job) : append_whole(&job);
    kvk_close(job.store);
    free(job.step.bytes);
    lines_close(&job.input);
    return status;
}

const command append_command = {
    .name = "append",
    .operands = {"STORE", "SESSION", "[FILE]"},
    .summary = "Add tokens from JSON Lines",
    .details = "Each line of FILE, or of standard input, is one token:\n"
               "  {\"key\": [0.1, 0.2], \"value\": [0.5, 0.6], \"token\": 42}\n\n"
               "\"token\" is optional. The store and the session are created if need be. The\n"
               "whole input is one change: if a line is bad, nothing is stored. A window\n"
               "applies to this call alone, while sinks stay with the session.",
    .example = "echo '{\"key\": [1], \"value\": [10]}' | kvkeep append cache chat --window 8",
    .access = KVK_CREATE,
    .flags =
        {
            {"window", "N", parse_positive, &flags.window, "then keep only the newest N tokens"},
            {"sinks", "N", parse_natural, &flags.sinks, "always keep the first N tokens as well"},
            {"dtype", "T", parse_dtype, &flags.dtype,
             "f64 (default if new), f32, f16, bf16, q8_0, ..."},
            {"model", "NAME", parse_text, &flags.model.name,
             "the model; refused if the session has another"},
            {"scope", "NAME", parse_text, &flags.scope,
             "the tenant; refused if the session has another"},
            {"expect", "POSITION", parse_natural, &flags.expect_position,
             "fail unless the session is at this position"},
            {"expect-revision", "R", parse_natural, &flags.expect_revision,
             "fail unless it has this revision (0: it is new)"},
            {"stream", NULL, parse_switch, &flags.stream,
             "make each line a change, acknowledged at once"},
        },
    .run = run,
};
