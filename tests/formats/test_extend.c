#include "transfer.h"

#include <stdlib.h>

/* Exports a session of `tokens` as "file", and keeps it as "source". */
static void make_file(const kvk_layout *layout, int64_t tokens, int64_t window, int64_t sinks)
{
    grow_under("source", layout, tokens, window, sinks);
    assert_ok(export_to("source", "file"));
}

static void assert_needs_replace(kvk_status status, const char *cause)
{
    assert_refused(import_as("chat", "file"), status, "file", "\"chat\"", cause, "replace");
    assert_ok(import_over("chat", "file"));
    assert_described_alike("chat", "source");
}

/* The session was added to, and not made anew. */
static void assert_extended(const kvk_session *before)
{
    assert_equal(describe(store, "chat").epoch, before->epoch);
    assert_intact("chat");
}

START_TEST(later_file_adds_what_is_new)
{
    grow_rich("chat", 40);
    kvk_session before = describe(store, "chat");
    grow_rich("source", 60);
    assert_ok(export_to("source", "file"));
    assert_ok(_i ? import_over("chat", "file") : import_as("chat", "file"));
    assert_change(imported, _i ? 28 : 48, _i ? 20 : 0, 60);
    if (_i)
        assert_described_alike("chat", "source");
    assert_extended(&before);
}
END_TEST

START_TEST(same_file_again_changes_nothing)
{
    grow_rich("chat", 60);
    assert_ok(export_to("chat", "file"));
    remember_store();
    assert_ok(_i ? import_over("chat", "file") : import_as("chat", "file"));
    assert_store_unchanged();
    assert_change(imported, 28, 0, 60);
}
END_TEST

START_TEST(session_keeps_what_the_file_has_evicted)
{
    grow_under("chat", &plain_layout, 20, 10, 2);
    make_file(&plain_layout, 30, 15, 4);
    assert_ok(import_as("chat", "file"));
    assert_holds(store, "chat", 0, "0-1 10-29");
    assert_equal(describe(store, "chat").sinks, 2);
    assert_intact("chat");
}
END_TEST

START_TEST(replace_brings_back_trimmed_tokens)
{
    make_file(&plain_layout, 20, KVK_NO_WINDOW, KVK_UNSET);
    grow_under("chat", &plain_layout, 20, 5, KVK_UNSET);
    assert_ok(import_as("chat", "file"));
    assert_holds(store, "chat", 0, "15-19");
    assert_ok(import_over("chat", "file"));
    assert_holds(store, "chat", 0, "0-19");
}
END_TEST

START_TEST(empty_session_takes_any_file_of_its_layout)
{
    grow("chat", &sliding_layout, 0);
    make_file(&sliding_layout, 30, 8, KVK_UNSET);
    assert_ok(import_as("chat", "file"));
    assert_described_alike("chat", "source");
}
END_TEST

START_TEST(metadata_merges_unless_replaced)
{
    kvk_update update = next_tokens("chat", &plain_layout, 5);
    update.metadata = (kvk_field[]){{"mine", "1"}};
    update.metadata_count = 1;
    apply(&update);
    kvk_session before = describe(store, "chat");
    make_file(&plain_layout, 9, KVK_NO_WINDOW, KVK_UNSET);
    assert_ok(import_as("chat", "file"));
    assert_that(describe(store, "chat").bytes > describe(store, "source").bytes, "a key is gone");
    assert_ok(import_over("chat", "file"));
    assert_described_alike("chat", "source");
    assert_extended(&before);
}
END_TEST

static const struct {
    int64_t position, window, sinks;
    const char *cause;
} unreachable[] = {
    {9, KVK_NO_WINDOW, 0, "ends at position 9, but the session is at 10"},
    {30, 19, 4, "lacks tokens between"},
    {30, 20, 0, "nothing in common"},
};

START_TEST(file_that_does_not_meet_the_session_is_refused)
{
    grow("chat", &plain_layout, 10);
    make_file(&plain_layout, unreachable[_i].position, unreachable[_i].window,
              unreachable[_i].sinks);
    assert_needs_replace(KVK_CONFLICT, unreachable[_i].cause);
}
END_TEST

static batch *hybrid_batch(const char *name, int64_t tokens)
{
    static kvk_layout layout;
    layout = hybrid_layout;
    layout.coords = 2;
    return planned(
        (batch_plan){.session = name, .layout = &layout, .tokens = tokens, .state_position = 10});
}

static const char *spoil(batch *made, int which)
{
    static const kvk_span spans[] = {{{3, 5}, {1}}, {{9, 12}, {1}}};
    const kvk_input *values = &made->inputs[1];
    switch (which) {
    case 0:
        made->ids[6]++;
        return "token ids differ at position 6";
    case 1:
        made->update.ids = NULL;
        return "the file has no token ids";
    case 2:
        made->coords[2 * 4 + 1]++;
        return "coordinates differ at position 4";
    case 3:
        ((uint8_t *)values->data)[10 * 16 - 1]++;
        return "values of layer 0 differ at position 9";
    case 4:
        ((uint8_t *)made->state[1])[2047]++;
        return "\"recurrent\" of layer 1 differs at byte 2047";
    default:
        made->update.spans = &spans[which - 5];
        made->update.span_count = 1;
        return which == 5 ? "spans differ at position 3" : "spans differ at position 9";
    }
}

START_TEST(any_difference_is_named)
{
    apply(&hybrid_batch("chat", 10)->update);
    batch *source = hybrid_batch("source", 15);
    const char *cause = spoil(source, _i);
    apply(&source->update);
    assert_ok(export_to("source", "file"));
    assert_needs_replace(KVK_CONFLICT, cause);
}
END_TEST

START_TEST(evicted_ids_are_compared_by_their_digest)
{
    grow_under("chat", &plain_layout, 20, 5, KVK_UNSET);
    batch *source =
        planned((batch_plan){.session = "source", .layout = &plain_layout, .tokens = 20});
    source->ids[2]++;
    source->update.window = (int64_t[]){5, 3, 8, KVK_NO_WINDOW}[_i];
    apply(&source->update);
    assert_ok(export_to("source", "file"));
    assert_needs_replace(KVK_CONFLICT, "token ids differ somewhere before");
}
END_TEST

START_TEST(other_layout_is_refused)
{
    grow("chat", &sliding_layout, 5);
    make_file(&plain_layout, 9, KVK_NO_WINDOW, KVK_UNSET);
    assert_needs_replace(KVK_WRONG_LAYOUT, "layer 1");
}
END_TEST

START_TEST(model_option_names_only_a_nameless_file)
{
    make_file(&plain_layout, 9, KVK_NO_WINDOW, KVK_UNSET);
    kvk_import_options options = kvk_import_options_init();
    options.model = "first";
    assert_ok(import_with("chat", "file", &options));
    assert_ok(export_to("chat", "named"));
    assert_ok(import_with("chat", "named", &options));
    options.model = "second";
    options.replace = true;
    assert_refused(import_with("chat", "named", &options), KVK_WRONG_MODEL, "first", "second");
    assert_needs_replace(KVK_WRONG_MODEL, "first");
}
END_TEST

static bool rewrite_once(void *context, uint64_t done, uint64_t total)
{
    (void)done, (void)total;
    bool *pending = context;
    if (*pending) {
        assert_ok(kvk_rewind(store, "chat", 0, NULL));
        apply(&planned(
                   (batch_plan){.session = "chat", .layout = &plain_layout, .tokens = 5, .salt = 1})
                   ->update);
    }
    *pending = false;
    return true;
}

START_TEST(writer_that_comes_between_is_a_conflict)
{
    grow("chat", &plain_layout, 5);
    make_file(&plain_layout, 9, KVK_NO_WINDOW, KVK_UNSET);
    bool pending = true;
    kvk_import_options options = kvk_import_options_init();
    options.progress = (kvk_progress){rewrite_once, &pending};
    assert_fails(import_with("chat", "file", &options), KVK_CONFLICT, "revision");
    assert_equal(describe(store, "chat").position, 5);

    assert_ok(import_over("chat", "file"));
    pending = options.replace = true;
    assert_ok(import_with("chat", "file", &options));
    assert_equal(imported.position, 9);
    assert_intact("chat");
}
END_TEST

START_TEST(cancelling_at_any_report_changes_nothing)
{
    static shape built;
    const kvk_layout *layout = shape_add_bytes(&built, 64 * KIB);
    grow("chat", layout, 50);
    make_file(layout, 300, KVK_NO_WINDOW, KVK_UNSET);
    uint64_t before = fingerprint(store);
    kvk_import_options options = kvk_import_options_init();
    watcher seen = {0};
    options.progress = (kvk_progress){watch, &seen};
    int64_t calls = 1;
    for (;; calls *= 2) {
        seen = (watcher){.calls_left = calls};
        kvk_status status = import_with("chat", "file", &options);
        if (status == KVK_OK)
            break;
        assert_fails(status, KVK_CANCELLED, "cancelled");
        assert_equal(fingerprint(store), before);
    }
    assert_that(calls > 4, "progress was hardly reported");
    assert_intact("chat");
}
END_TEST

START_TEST(damaged_session_can_be_replaced)
{
    static shape built;
    const kvk_layout *layout = shape_add_bytes(&built, 256);
    grow("chat", layout, 1000);
    assert_ok(export_to("chat", "file"));
    close_store();
    uint8_t row[256];
    pattern_row(0, layout->layers, 0, 500, row);
    size_t size = 0;
    char *data = read_file(DATA_PATH, &size), *found = memmem(data, size, row, sizeof row);
    ck_assert_ptr_nonnull(found);
    flip_bit(DATA_PATH, found - data);
    free(data);
    reopen_store();

    assert_fails(export_to("chat", "file"), KVK_DAMAGED, "layer 0");
    assert_fails(import_as("chat", "file"), KVK_DAMAGED, "layer 0", "replace");
    assert_ok(import_over("chat", "file"));
    assert_intact("chat");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("extend");
    TCase *tests = add_store_case(suite, "extend");
    tcase_add_loop_test(tests, later_file_adds_what_is_new, 0, 2);
    tcase_add_loop_test(tests, same_file_again_changes_nothing, 0, 2);
    tcase_add_test(tests, session_keeps_what_the_file_has_evicted);
    tcase_add_test(tests, replace_brings_back_trimmed_tokens);
    tcase_add_test(tests, empty_session_takes_any_file_of_its_layout);
    tcase_add_test(tests, metadata_merges_unless_replaced);
    tcase_add_loop_test(tests, file_that_does_not_meet_the_session_is_refused, 0,
                        COUNT(unreachable));
    tcase_add_loop_test(tests, any_difference_is_named, 0, 7);
    tcase_add_loop_test(tests, evicted_ids_are_compared_by_their_digest, 0, 4);
    tcase_add_test(tests, other_layout_is_refused);
    tcase_add_test(tests, model_option_names_only_a_nameless_file);
    tcase_add_test(tests, writer_that_comes_between_is_a_conflict);
    tcase_add_test(tests, cancelling_at_any_report_changes_nothing);
    tcase_add_test(tests, damaged_session_can_be_replaced);
    return suite;
}
