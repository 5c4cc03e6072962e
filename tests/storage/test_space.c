/* What a session costs on disk. */
#include "support/fixture.h"

static void decode(const kvk_layout *layout, int64_t first, int64_t steps, int64_t window)
{
    for (int64_t position = first; position < first + steps; position++) {
        kvk_update *update =
            &planned((batch_plan){"chat", layout, position, 1,
                                  .state_position = count_states(layout) ? position + 1 : 0})
                 ->update;
        update->window = window;
        update->sinks = 4;
        apply(update);
    }
}

static const struct {
    int64_t token_bytes, window, steps;
} windowed[] = {{8, 100, 4500}, {1024, 64, 1500}, {23040, 16, 800}, {300 * KIB, 4, 150}};

/* The first steps pass through many windows, so the later ones can only repeat them. */
START_TEST(session_under_a_window_stays_bounded)
{
    shape built = {0};
    const kvk_layout *layout = shape_add_bytes(&built, windowed[_i].token_bytes);
    shape_add_state(&built, KVK_U8, 1, 100);
    int64_t steps = windowed[_i].steps;
    decode(layout, 0, steps, windowed[_i].window);
    kvk_usage first = usage_of(store);
    decode(layout, steps, 3 * steps, windowed[_i].window);
    kvk_usage later = usage_of(store);
    ck_assert_uint_le(later.file_bytes, first.file_bytes + first.file_bytes / 4);
    ck_assert_uint_le(later.live_bytes, describe(store, "chat").bytes + 512 * KIB);
    assert_intact("chat");
}
END_TEST

START_TEST(sliding_layer_frees_what_it_drops)
{
    shape built = {0};
    shape_add_bytes(&built, 8);
    shape_add_bytes(&built, 20 * KIB);
    shape_slide(&built, 10, 2);
    decode(&built.layout, 0, 3000, KVK_NO_WINDOW);
    ck_assert_uint_le(usage_of(store).file_bytes, 4 * MIB);
    assert_intact("chat");
}
END_TEST

static const int64_t small_tokens[] = {8, 100, 1024};

START_TEST(small_tokens_do_not_cost_a_page_each)
{
    shape built = {0};
    decode(shape_add_bytes(&built, small_tokens[_i]), 0, 5000, KVK_NO_WINDOW);
    uint64_t bytes = describe(store, "chat").bytes;
    ck_assert_uint_le(usage_of(store).file_bytes, bytes + bytes / 4 + MIB);
    assert_intact("chat");
}
END_TEST

START_TEST(tokens_that_an_append_evicts_at_once_are_never_written)
{
    shape built = {0};
    grow_under("chat", shape_add_bytes(&built, 10 * KIB), 2000, 10, 2);
    ck_assert_uint_le(usage_of(store).file_bytes, MIB);
    assert_intact("chat");
}
END_TEST

START_TEST(trim_and_rewind_free_the_inside_of_a_block)
{
    shape built = {0};
    grow("chat", shape_add_bytes(&built, 10 * KIB), 1000);
    assert_ok(kvk_trim(store, "chat", 600, 2, NULL));
    assert_ok(kvk_rewind(store, "chat", 410, NULL));
    ck_assert_uint_le(usage_of(store).live_bytes, MIB);
    assert_intact("chat");
}
END_TEST

START_TEST(space_of_a_deleted_session_is_used_again)
{
    shape built = {0};
    kvk_update update = next_tokens("chat", shape_add_bytes(&built, 10 * KIB), 400);
    for (int life = 0; life < 20; life++) {
        apply(&update);
        assert_ok(kvk_delete(store, &update.session, 1));
    }
    ck_assert_uint_le(usage_of(store).file_bytes, 14 * MIB);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("space");
    TCase *tests = add_store_case(suite, "space");
    tcase_add_loop_test(tests, session_under_a_window_stays_bounded, 0, COUNT(windowed));
    tcase_add_test(tests, sliding_layer_frees_what_it_drops);
    tcase_add_loop_test(tests, small_tokens_do_not_cost_a_page_each, 0, COUNT(small_tokens));
    tcase_add_test(tests, tokens_that_an_append_evicts_at_once_are_never_written);
    tcase_add_test(tests, trim_and_rewind_free_the_inside_of_a_block);
    tcase_add_test(tests, space_of_a_deleted_session_is_used_again);
    return suite;
}
