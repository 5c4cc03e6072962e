#include "transfer.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

kvk_change imported;

kvk_status export_with(const char *name, const char *path, const kvk_export_options *options)
{
    kvk_snapshot *snapshot = NULL;
    const kvk_session *session = NULL;
    CHECKED(kvk_snapshot_begin(store, NULL, &snapshot));
    kvk_status status = kvk_find(snapshot, name, &session);
    if (status == KVK_OK)
        status = kvk_export(session, path, options);
    kvk_snapshot_end(snapshot);
    return status;
}

kvk_status export_to(const char *name, const char *path)
{
    return export_with(name, path, NULL);
}

kvk_status import_with(const char *name, const char *path, const kvk_import_options *options)
{
    kvk_file *file = NULL;
    CHECKED(kvk_file_open(path, &file));
    kvk_status status = kvk_import(store, name, file, options, &imported);
    kvk_file_close(file);
    return status;
}

kvk_status import_as(const char *name, const char *path)
{
    return import_with(name, path, NULL);
}

kvk_status import_over(const char *name, const char *path)
{
    kvk_import_options options = kvk_import_options_init();
    options.replace = true;
    return import_with(name, path, &options);
}

static void assert_same_fields(const kvk_field *a, size_t a_count, const kvk_field *b,
                               size_t b_count)
{
    assert_equal(a_count, b_count);
    for (size_t i = 0; i < a_count; i++)
        assert_that(strcmp(a[i].key, b[i].key) == 0 && strcmp(a[i].value, b[i].value) == 0,
                    "the field \"%s\" differs", a[i].key);
}

static void assert_same_lists(const kvk_session *a, const kvk_session *b)
{
    const kvk_field *a_fields = NULL, *b_fields = NULL;
    const kvk_span *a_spans = NULL, *b_spans = NULL;
    size_t a_count = 0, b_count = 0;
    assert_ok(kvk_read_metadata(a, &a_fields, &a_count));
    assert_ok(kvk_read_metadata(b, &b_fields, &b_count));
    assert_same_fields(a_fields, a_count, b_fields, b_count);
    assert_ok(kvk_read_spans(a, &a_spans, &a_count));
    assert_ok(kvk_read_spans(b, &b_spans, &b_count));
    assert_equal(a_count, b_count);
    assert_bytes(a_spans, b_spans, a_count * sizeof *a_spans);
}

static void assert_same_checkpoints(const kvk_session *a, const kvk_session *b)
{
    const kvk_checkpoint *in_a = NULL, *in_b = NULL;
    size_t a_count = 0, b_count = 0;
    assert_equal(a->max_checkpoints, b->max_checkpoints);
    assert_ok(kvk_read_checkpoints(a, &in_a, &a_count));
    assert_ok(kvk_read_checkpoints(b, &in_b, &b_count));
    assert_equal(a_count, b_count);
    for (size_t i = 0; i < a_count; i++) {
        assert_equal(in_a[i].position, in_b[i].position);
        ck_assert_str_eq(in_a[i].label, in_b[i].label);
    }
}

void assert_described_alike(const char *name, const char *other)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *a = find_session(snapshot, name), *b = find_session(snapshot, other);
    assert_ok(kvk_check(a, &b->model, &b->layout));
    assert_same_fields(a->model.notes, a->model.note_count, b->model.notes, b->model.note_count);
    assert_equal(a->seq_len, b->seq_len);
    assert_equal(a->position, b->position);
    assert_equal(a->sinks, b->sinks);
    assert_equal(a->inexact_from, b->inexact_from);
    assert_equal(a->state_position, b->state_position);
    assert_equal(a->resume_position, b->resume_position);
    assert_equal(a->has_ids, b->has_ids);
    assert_equal(a->bytes, b->bytes);
    assert_equal(a->history.kept.count, b->history.kept.count);
    assert_bytes(a->history.kept.at, b->history.kept.at, a->history.kept.count * sizeof(kvk_range));
    assert_equal(a->history.digest_end, b->history.digest_end);
    if (a->history.digest_end > 0)
        assert_bytes(a->history.digest, b->history.digest, KVK_DIGEST_BYTES);
    assert_equal(a->pinned, b->pinned);
    ck_assert_str_eq(a->scope, b->scope);
    assert_same_lists(a, b);
    assert_same_checkpoints(a, b);
    kvk_snapshot_end(snapshot);
}

void write_safetensors(const char *path, const char *header, size_t data_bytes)
{
    char *bytes = allocate(8 + 2 * strlen(header)), *end = bytes + 8;
    for (const char *c = header; *c; c++) {
        if (*c == '`')
            *end++ = '\\';
        *end++ = (char)(*c == '\'' || *c == '`' ? '"' : *c);
    }
    uint64_t length = (uint64_t)(end - bytes) - 8;
    memcpy(bytes, &length, sizeof length);
    write_file(path, bytes, 8 + length);
    assert_equal(truncate(path, (off_t)(8 + length + data_bytes)), 0);
    free(bytes);
}

void overwrite_byte(const char *path, int64_t offset, uint8_t byte)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    assert_equal(pwrite(fd, &byte, 1, offset), 1);
    close(fd);
}

bool watch(void *context, uint64_t done, uint64_t total)
{
    watcher *seen = context;
    assert_that(seen->done <= done && done <= total, "progress fell, or passed its total");
    seen->done = done;
    seen->total = total;
    return --seen->calls_left != 0;
}

static const kvk_tensor latent[] = {{"keys", KVK_BF16, 1, 9}};
static const kvk_tensor mixed[] = {
    {"values", KVK_Q4_0, 2, 32},
    {"keys", KVK_Q8_0, 3, 64},
    {"index", KVK_OPAQUE(20), 2, 7},
    {"scale", KVK_F64, 2, 1},
};
static const kvk_state_tensor states[] = {
    {"scalar", KVK_I16, 0, {0}},
    {"packed", KVK_Q8_0, 2, {16, 4}},
    {"deep", KVK_F32, 6, {1, 2, 1, 3, 1, 2}},
};
static const kvk_layer rich_layers[] = {
    {.number = 2, .tensors = latent, .tensor_count = 1},
    {.number = 10, .tensors = mixed, .tensor_count = 4, .sliding = true, .window = 5, .sinks = 1},
    {.number = UINT32_MAX, .states = states, .state_count = 3},
};
const kvk_layout rich_layout = {rich_layers, COUNT(rich_layers), 3};
static const kvk_field fields[] = {{"rope \"base\"", "1e4\n"}, {"weights", ""}};
static const kvk_field notes[] = {{"weights", "\xc3\xbc\x01"}};
static const kvk_model rich_model = {"tiny/model", fields, 2, notes, 1};
static const kvk_field metadata[] = {{"empty", ""}, {"title", "\xe2\x98\x83 \\ \t"}};

/* Ten tokens at a time, each ten with a span; window 25 and 3 sinks. */
void grow_rich(const char *name, int64_t position)
{
    int64_t first = has_session(store, name) ? describe(store, name).position : 0;
    for (; first < position; first += 10) {
        kvk_span span = pattern_span(0, first + 4, first + 8);
        kvk_update update = planned((batch_plan){.session = name,
                                                 .layout = &rich_layout,
                                                 .first = first,
                                                 .tokens = 10,
                                                 .state_position = first + 9})
                                ->update;
        update.model = &rich_model;
        update.spans = &span;
        update.span_count = 1;
        update.metadata = metadata;
        update.metadata_count = COUNT(metadata);
        update.window = 25;
        update.sinks = 3;
        update.inexact_from = 7;
        apply(&update);
    }
}
