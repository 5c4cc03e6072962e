/* Token ids, coordinates, spans, and the digest of those that were dropped. */
#include "support/fixture.h"

static kvk_update without_ids(int64_t first, int64_t tokens)
{
    return planned((batch_plan){"chat", &plain_layout, first, tokens, .no_ids = true})->update;
}

static void append_with_spans(const char *name, int64_t tokens, const kvk_span *spans, size_t count)
{
    kvk_update update = next_tokens(name, &plain_layout, tokens);
    update.spans = spans;
    update.span_count = count;
    apply(&update);
}

static void assert_spans(const kvk_span *expected, size_t expected_count)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_span *spans = NULL;
    size_t count = 0;
    assert_ok(kvk_read_spans(find_session(snapshot, "chat"), &spans, &count));
    assert_equal(count, expected_count);
    assert_bytes(spans, expected, count * sizeof *spans);
    kvk_snapshot_end(snapshot);
}

static bool same_digest(const char *left, const char *right)
{
    kvk_history a = describe(store, left).history;
    kvk_history b = describe(store, right).history;
    assert_equal(a.digest_end, b.digest_end);
    return memcmp(a.digest, b.digest, sizeof a.digest) == 0;
}

START_TEST(ids_and_coords_are_read_by_range)
{
    kvk_layout layout = plain_layout;
    layout.coords = 3;
    grow_under("chat", &layout, 50, 10, 2);
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = find_session(snapshot, "chat");
    int32_t numbers[6];
    assert_ok(kvk_read_ids(session, &(kvk_range){41, 43}, numbers));
    assert_equal(numbers[1], pattern_id(0, 42));
    assert_ok(kvk_read_coords(session, &(kvk_range){41, 43}, numbers));
    assert_equal(numbers[5], pattern_coord(0, 42, 2));
    assert_fails(kvk_read_ids(session, &(kvk_range){1, 3}, numbers), KVK_NOT_HELD, "\"chat\"");
    assert_fails(kvk_read_coords(session, &(kvk_range){49, 51}, numbers), KVK_NOT_HELD, "40-49");
    kvk_snapshot_end(snapshot);
    assert_intact("chat");
}
END_TEST

START_TEST(session_without_ids_or_coords_says_so)
{
    kvk_update update = without_ids(0, 3);
    apply(&update);
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = find_session(snapshot, "chat");
    int32_t numbers[3];
    assert_fails(kvk_read_ids(session, NULL, numbers), KVK_NOT_FOUND, "ids");
    assert_fails(kvk_read_coords(session, NULL, numbers), KVK_NOT_FOUND, "coordinates");
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(first_tokens_decide_whether_there_are_ids)
{
    grow("chat", &plain_layout, 0);
    grow("chat", &plain_layout, 3);
    ck_assert(describe(store, "chat").has_ids);
    kvk_update update = without_ids(3, 1);
    assert_refused(kvk_append(store, &update, NULL), KVK_WRONG_LAYOUT, "\"chat\"", "ids");

    update = without_ids(0, 3);
    update.rewind_to = 0;
    apply(&update);
    ck_assert(!describe(store, "chat").has_ids);
    update = next_tokens("chat", &plain_layout, 1);
    assert_refused(kvk_append(store, &update, NULL), KVK_WRONG_LAYOUT, "\"chat\"", "ids");
}
END_TEST

START_TEST(coords_must_come_exactly_when_the_layout_has_them)
{
    kvk_layout layout = plain_layout;
    layout.coords = 2;
    kvk_update update = next_tokens("chat", &layout, 2);
    update.layout = &plain_layout;
    assert_refused(kvk_append(store, &update, NULL), KVK_WRONG_LAYOUT, "coordinates");
    update.layout = &layout;
    update.coords = NULL;
    assert_refused(kvk_append(store, &update, NULL), KVK_WRONG_LAYOUT, "coordinates");
}
END_TEST

START_TEST(layer_window_drops_no_ids)
{
    shape built = {0};
    shape_add_bytes(&built, 8);
    shape_slide(&built, 2, 0);
    grow("chat", &built.layout, 9000);
    kvk_session session = describe(store, "chat");
    assert_ranges(&session.history.kept, "0-8999");
    assert_equal(session.history.digest_end, 0);
    assert_intact("chat");
}
END_TEST

START_TEST(span_stays_whole_while_it_has_a_kept_token)
{
    kvk_span spans[] = {pattern_span(1, 1, 4), pattern_span(2, 4, 8), pattern_span(3, 12, 18)};
    append_with_spans("chat", 10, spans, 2);
    append_with_spans("chat", 10, &spans[2], 1);
    reopen_store();
    assert_spans(spans, 3);
    assert_ok(kvk_trim(store, "chat", 3, 2, NULL));
    assert_spans((kvk_span[]){spans[0], spans[2]}, 2);
    assert_ok(kvk_trim(store, "chat", 2, 1, NULL));
    assert_spans(NULL, 0);
}
END_TEST

START_TEST(rewind_into_a_span_clips_it_and_ends_exactness)
{
    kvk_span spans[] = {pattern_span(1, 2, 8), pattern_span(2, 8, 12)};
    append_with_spans("chat", 15, spans, 2);
    assert_ok(kvk_rewind(store, "chat", 8, NULL));
    assert_spans(spans, 1);
    assert_equal(describe(store, "chat").inexact_from, KVK_UNSET);
    assert_ok(kvk_rewind(store, "chat", 5, NULL));
    spans[0].positions.end = 5;
    assert_spans(spans, 1);
    assert_equal(describe(store, "chat").inexact_from, 2);
    assert_ok(kvk_rewind(store, "chat", 2, NULL));
    assert_spans(NULL, 0);
    assert_equal(describe(store, "chat").inexact_from, KVK_UNSET);
}
END_TEST

static const kvk_range bad_spans[][2] = {
    {{9, 12}, {13, 14}},  {{10, 12}, {18, 21}}, {{10, 14}, {13, 15}},
    {{15, 16}, {11, 12}}, {{11, 11}, {13, 14}}, {{13, 12}, {15, 16}},
};

START_TEST(spans_must_be_ascending_apart_and_new)
{
    grow("chat", &plain_layout, 10);
    kvk_update update = next_tokens("chat", &plain_layout, 10);
    update.spans = (kvk_span[]){{.positions = bad_spans[_i][0]}, {.positions = bad_spans[_i][1]}};
    update.span_count = 2;
    assert_refused(kvk_append(store, &update, NULL), KVK_INVALID, "span");
}
END_TEST

START_TEST(digest_does_not_depend_on_how_tokens_came_or_went)
{
    kvk_span span = pattern_span(1, 10, 20);
    kvk_update update = next_tokens("at once", &plain_layout, 5000);
    update.spans = &span;
    update.span_count = 1;
    update.window = 7;
    apply(&update);
    assert_equal(describe(store, "at once").history.digest_end, 4993);

    append_with_spans("trimmed", 5000, &span, 1);
    assert_ok(kvk_trim(store, "trimmed", 4985, 3, NULL));
    assert_ok(kvk_trim(store, "trimmed", 7, 1, NULL));
    ck_assert(same_digest("trimmed", "at once"));

    append_with_spans("in steps", 20, &span, 1);
    for (int i = 0; i < 80; i++)
        grow_under("in steps", &plain_layout, 1, 7, 2);
    for (int i = 0; i < 7; i++)
        grow_under("in steps", &plain_layout, 700, 7, KVK_UNSET);
    ck_assert(same_digest("in steps", "at once"));
}
END_TEST

START_TEST(digest_starts_afresh_after_a_rewind_into_the_sinks)
{
    grow_under("straight", &plain_layout, 30, 5, 3);
    batch *detour = planned((batch_plan){"rewound", &plain_layout, 3, 40, .salt = 9});
    detour->update.window = 5;
    grow_under("rewound", &plain_layout, 3, KVK_NO_WINDOW, 3);
    apply(&detour->update);
    assert_ok(kvk_rewind(store, "rewound", 3, NULL));
    assert_equal(describe(store, "rewound").history.digest_end, 0);
    grow_under("rewound", &plain_layout, 27, 5, KVK_UNSET);
    ck_assert(same_digest("rewound", "straight"));
}
END_TEST

START_TEST(digest_covers_every_id_before_its_end_and_no_other)
{
    grow_under("original", &plain_layout, 12, 3, 2);
    batch *changed = planned((batch_plan){"changed", &plain_layout, .tokens = 12});
    changed->ids[_i]++;
    changed->update.window = 3;
    changed->update.sinks = 2;
    apply(&changed->update);
    assert_equal(same_digest("original", "changed"), _i >= 9);
}
END_TEST

START_TEST(digest_covers_the_content_and_the_place_of_spans)
{
    static const char *const names[] = {"none", "image", "other image", "moved", "longer"};
    kvk_span spans[] = {
        {.positions = {0, 0}}, {{2, 5}, {1}}, {{2, 5}, {2}}, {{3, 5}, {1}}, {{2, 6}, {1}}};
    for (size_t i = 0; i < COUNT(names); i++) {
        append_with_spans(names[i], 10, &spans[i], i > 0);
        assert_ok(kvk_trim(store, names[i], 2, KVK_UNSET, NULL));
        for (size_t earlier = 0; earlier < i; earlier++)
            assert_that(!same_digest(names[i], names[earlier]), "%s = %s", names[i],
                        names[earlier]);
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("tokens");
    TCase *tests = add_store_case(suite, "tokens");
    tcase_add_test(tests, ids_and_coords_are_read_by_range);
    tcase_add_test(tests, session_without_ids_or_coords_says_so);
    tcase_add_test(tests, first_tokens_decide_whether_there_are_ids);
    tcase_add_test(tests, coords_must_come_exactly_when_the_layout_has_them);
    tcase_add_test(tests, layer_window_drops_no_ids);
    tcase_add_test(tests, span_stays_whole_while_it_has_a_kept_token);
    tcase_add_test(tests, rewind_into_a_span_clips_it_and_ends_exactness);
    tcase_add_loop_test(tests, spans_must_be_ascending_apart_and_new, 0, COUNT(bad_spans));
    tcase_add_test(tests, digest_does_not_depend_on_how_tokens_came_or_went);
    tcase_add_test(tests, digest_starts_afresh_after_a_rewind_into_the_sinks);
    tcase_add_loop_test(tests, digest_covers_every_id_before_its_end_and_no_other, 0, 12);
    tcase_add_test(tests, digest_covers_the_content_and_the_place_of_spans);
    return suite;
}
