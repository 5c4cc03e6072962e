/* Updates whose data is fetched piece by piece, and copies of a history. */
#include "talk.h"

static batch *fetched(const kvk_layout *layout, int64_t first, int64_t tokens)
{
    return planned((batch_plan){"copy", layout, first, tokens, .from_source = true});
}

/* A source that does something else at one of its fetches. */
typedef struct interruption {
    kvk_source source, inner;
    int countdown;
    kvk_status (*action)(void);
} interruption;

static kvk_status fetch_interrupted(void *context, kvk_part part, size_t index, kvk_range range,
                                    void *out)
{
    interruption *self = context;
    if (self->countdown-- == 0)
        CHECKED(self->action());
    return self->inner.fetch(self->inner.context, part, index, range, out);
}

static void interrupt(batch *made, interruption *with)
{
    with->inner = with->source = made->source;
    with->source.fetch = fetch_interrupted;
    with->source.context = with;
    made->update.source = &with->source;
}

static kvk_status fail_to_read(void)
{
    return kvk_fail(KVK_IO, "the tape broke");
}

static kvk_status append_to_another_session(void)
{
    assert_equal(describe(store, "copy").position, 2);
    grow("other", &plain_layout, 1);
    return kvk_verify(store, NULL);
}

static kvk_status rewind_the_same_session(void)
{
    return kvk_rewind(store, "copy", 1, NULL);
}

START_TEST(source_supplies_rows_ids_coords_and_state)
{
    kvk_layout layout = hybrid_layout;
    layout.coords = 2;
    grow("copy", &layout, 3);
    batch *next = planned(
        (batch_plan){"copy", &layout, 3, 5000, .from_source = true, .state_position = 4000});
    assert_change(apply(&next->update), 5003, 0, 5003);
    assert_equal(describe(store, "copy").state_position, 4000);
    grow("copy", &layout, 1);
    assert_intact("copy");
}
END_TEST

/* The source has rows alone, and `buffered` the rest. */
static kvk_update with_rows_from_a_source(kvk_update buffered, int64_t first)
{
    batch_plan rows = {
        .layout = buffered.layout, first, buffered.tokens, .no_ids = true, .from_source = true};
    buffered.source = &planned(rows)->source;
    buffered.inputs = NULL;
    buffered.input_count = 0;
    return buffered;
}

START_TEST(source_may_leave_ids_coords_and_state_to_buffers)
{
    kvk_layout layout = hybrid_layout;
    layout.coords = 2;
    kvk_update direct =
        planned((batch_plan){"direct", &layout, 0, 500, .state_position = 500})->update;
    direct.window = _i ? 40 : KVK_NO_WINDOW;
    kvk_update mixed = with_rows_from_a_source(direct, 0);
    mixed.session = "copy";
    apply(&direct);
    assert_equal(apply(&mixed).seq_len, _i ? 40 : 500);
    kvk_session copied = describe(store, "copy"), original = describe(store, "direct");
    assert_that(copied.has_ids && copied.state_position == 500, "ids or state are missing");
    assert_bytes(copied.history.digest, original.history.digest, KVK_DIGEST_BYTES);
    assert_intact("copy");
}
END_TEST

START_TEST(save_takes_its_rows_from_a_source)
{
    talk *chat = talk_new("chat", &hybrid_layout, 30);
    talk_save(chat, 30, 0);
    chat->prompt.count = 700;
    kvk_update rest = talk_rest(chat);
    rest.layout = &hybrid_layout;
    rest = with_rows_from_a_source(rest, 30);
    rest.layout = NULL;
    assert_ok(kvk_save(store, &chat->prompt, &chat->base, &rest, NULL));
    assert_talk("chat", chat);
    assert_equal(talk_match(chat), 700);
}
END_TEST

START_TEST(source_is_asked_for_a_few_mib_at_a_time)
{
    shape built = {0};
    shape_add_bytes(&built, 10 * KIB);
    shape_add_state(&built, KVK_U8, 20, MIB);
    batch *next = planned(
        (batch_plan){"copy", &built.layout, 0, 2000, .from_source = true, .state_position = 2000});
    apply(&next->update);
    ck_assert_int_le(next->largest_fetch, 8 * MIB);
    assert_intact("copy");
}
END_TEST

START_TEST(source_is_asked_only_for_what_is_kept)
{
    batch *next = planned(
        (batch_plan){"copy", &sliding_layout, 0, 1000000, .no_ids = true, .from_source = true});
    next->update.window = 10;
    next->update.sinks = 3;
    apply(&next->update);
    assert_equal(next->fetched_row_bytes, (13 + 8) * 32);
    assert_holds(store, "copy", 0, "0-2 999990-999999");
    assert_intact("copy");
}
END_TEST

START_TEST(source_that_fails_at_any_fetch_changes_nothing)
{
    shape built = {0};
    shape_add_bytes(&built, 100 * KIB);
    shape_add_state(&built, KVK_F32, 2, 2);
    grow("copy", &built.layout, 2);
    remember_store();
    for (int fetches = 0;; fetches += 1 + fetches / 2) {
        batch *next = planned((batch_plan){"copy", &built.layout, 2, 120, .from_source = true,
                                           .state_position = 122});
        interruption with = {.countdown = fetches, .action = fail_to_read};
        interrupt(next, &with);
        kvk_status status = kvk_append(store, &next->update, NULL);
        if (with.countdown >= 0) {
            assert_ok(status);
            ck_assert_int_gt(fetches, 3);
            break;
        }
        assert_fails(status, KVK_IO, "the tape broke");
        assert_store_unchanged();
        assert_sound(store);
    }
    assert_intact("copy");
}
END_TEST

START_TEST(source_runs_under_no_lock_and_its_work_is_unseen)
{
    shape built = {0};
    const kvk_layout *layout = shape_add_bytes(&built, MIB);
    grow("copy", layout, 2);
    batch *next = fetched(layout, 2, 24);
    interruption with = {.countdown = 3, .action = append_to_another_session};
    interrupt(next, &with);
    apply(&next->update);
    assert_intact("other");
    assert_intact("copy");
}
END_TEST

START_TEST(writer_that_comes_first_while_data_is_staged_wins)
{
    shape built = {0};
    const kvk_layout *layout = shape_add_bytes(&built, MIB);
    grow("copy", layout, 2);
    batch *next = fetched(layout, 2, 24);
    next->update.expect_position = 2;
    interruption with = {.countdown = 3, .action = rewind_the_same_session};
    interrupt(next, &with);
    assert_fails(kvk_append(store, &next->update, NULL), KVK_CONFLICT, "\"copy\"");
    assert_holds(store, "copy", 0, "0");
    ck_assert_uint_lt(usage_of(store).live_bytes, 3 * MIB);
    assert_intact("copy");
}
END_TEST

START_TEST(copy_with_a_history_goes_on_like_its_original)
{
    grow_under("original", &sliding_layout, 100, 20, 4);
    kvk_session original = describe(store, "original");
    batch *copy = fetched(&sliding_layout, 0, 100);
    copy->update.history = &original.history;
    copy->update.sinks = original.sinks;
    copy->update.inexact_from = original.inexact_from;
    assert_change(apply(&copy->update), 24, 76, 100);
    assert_holds(store, "copy", 1, "0-1 94-99");

    grow_under("original", &sliding_layout, 7, 5, KVK_UNSET);
    grow_under("copy", &sliding_layout, 7, 5, KVK_UNSET);
    original = describe(store, "original");
    kvk_session copied = describe(store, "copy");
    assert_ranges(&copied.history.kept, "0-3 102-106");
    assert_equal(copied.history.digest_end, 102);
    assert_equal(copied.inexact_from, 100);
    assert_bytes(copied.history.digest, original.history.digest, KVK_DIGEST_BYTES);
    assert_intact("copy");
}
END_TEST

START_TEST(history_may_have_several_gaps_and_no_digest)
{
    batch *copy = fetched(&plain_layout, 0, 50);
    copy->update.history =
        &(kvk_history){{3, {{0, 2}, {10, 20}, {40, 50}}}, .digest_end = KVK_UNSET};
    apply(&copy->update);
    assert_holds(store, "copy", 0, "0-1 10-19 40-49");
    ck_assert_int_ne(describe(store, "copy").inexact_from, KVK_UNSET);
    assert_ok(kvk_trim(store, "copy", 35, 1, NULL));
    assert_holds(store, "copy", 0, "0 15-19 40-49");
    assert_ok(kvk_rewind(store, "copy", 18, NULL));
    assert_equal(describe(store, "copy").history.digest_end, KVK_UNSET);
    assert_intact("copy");
}
END_TEST

static const kvk_ranges bad_histories[] = {
    {2, {{0, 5}, {5, 10}}}, {2, {{6, 10}, {0, 2}}}, {2, {{3, 3}, {5, 10}}},
    {1, {{5, 11}}},         {1, {{-1, 10}}},        {KVK_MAX_RANGES + 1, {{0, 10}}},
};

START_TEST(malformed_history_is_refused)
{
    batch *copy = fetched(&plain_layout, 0, 10);
    copy->update.history = &(kvk_history){bad_histories[_i], .digest_end = KVK_UNSET};
    assert_refused(kvk_append(store, &copy->update, NULL), KVK_INVALID, "history");
}
END_TEST

START_TEST(history_cannot_bring_back_what_is_gone)
{
    grow_under("copy", &plain_layout, 10, 3, KVK_UNSET);
    batch *more = fetched(&plain_layout, 10, 2);
    more->update.history = &(kvk_history){{1, {{5, 12}}}, .digest_end = KVK_UNSET};
    assert_change(apply(&more->update), 5, 0, 12);
    assert_holds(store, "copy", 0, "7-11");
    assert_intact("copy");
}
END_TEST

START_TEST(source_and_history_exclude_what_they_stand_in_for)
{
    kvk_update update = fetched(&plain_layout, 0, 10)->update;
    update.window = 4;
    assert_refused(kvk_append(store, &update, NULL), KVK_INVALID, "window");

    const kvk_source *source = update.source;
    update = next_tokens("copy", &plain_layout, 10);
    update.source = source;
    assert_refused(kvk_append(store, &update, NULL), KVK_INVALID, "source");

    update.source = NULL;
    update.window = 4;
    update.history = &(kvk_history){.kept = {1, {{0, 10}}}};
    assert_refused(kvk_append(store, &update, NULL), KVK_INVALID, "history", "window");

    update = fetched(&plain_layout, 0, 10)->update;
    update.source = &(kvk_source){0};
    assert_refused(kvk_append(store, &update, NULL), KVK_INVALID, "fetch");
}
END_TEST

START_TEST(staged_data_follows_a_writer_that_came_first)
{
    shape built = {0};
    const kvk_layout *layout = shape_add_bytes(&built, MIB);
    /* With a window, the rewind also changes which of the new rows are kept. */
    batch *next = planned((batch_plan){"copy", layout, 1, 24, .no_ids = true, .from_source = true});
    kvk_update first = planned((batch_plan){"copy", layout, 0, 2, .no_ids = true})->update;
    apply(&first);
    next->update.window = _i ? 10 : KVK_NO_WINDOW;
    next->update.sinks = 4;
    interruption with = {.countdown = 3, .action = rewind_the_same_session};
    interrupt(next, &with);
    assert_equal(apply(&next->update).position, 25);
    assert_holds(store, "copy", 0, _i ? "0-3 15-24" : "0-24");
    ck_assert_uint_lt(usage_of(store).live_bytes, describe(store, "copy").bytes + MIB);
    assert_intact("copy");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("source");
    TCase *tests = add_store_case(suite, "source");
    tcase_add_test(tests, source_supplies_rows_ids_coords_and_state);
    tcase_add_loop_test(tests, source_may_leave_ids_coords_and_state_to_buffers, 0, 2);
    tcase_add_test(tests, save_takes_its_rows_from_a_source);
    tcase_add_test(tests, source_is_asked_for_a_few_mib_at_a_time);
    tcase_add_test(tests, source_is_asked_only_for_what_is_kept);
    tcase_add_test(tests, source_that_fails_at_any_fetch_changes_nothing);
    tcase_add_test(tests, source_runs_under_no_lock_and_its_work_is_unseen);
    tcase_add_test(tests, writer_that_comes_first_while_data_is_staged_wins);
    tcase_add_test(tests, copy_with_a_history_goes_on_like_its_original);
    tcase_add_test(tests, history_may_have_several_gaps_and_no_digest);
    tcase_add_loop_test(tests, malformed_history_is_refused, 0, COUNT(bad_histories));
    tcase_add_test(tests, history_cannot_bring_back_what_is_gone);
    tcase_add_test(tests, source_and_history_exclude_what_they_stand_in_for);
    tcase_add_loop_test(tests, staged_data_follows_a_writer_that_came_first, 0, 2);
    return suite;
}
