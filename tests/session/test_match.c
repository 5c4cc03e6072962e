/* Finding the longest reusable prefix. */
#include "session/talk.h"

#include <stdio.h>

static int64_t match_parting(const kvk_layout *layout, int64_t position)
{
    return talk_match(talk_part(talk_new(NULL, layout, 400), position, 999));
}

/* The index has a node for every 48 tokens. */
static const int64_t lengths[] = {1, 47, 48, 49, 95, 96, 97, 144};

START_TEST(match_is_exact_to_the_token)
{
    int64_t stored = lengths[_i];
    talk_save(talk_new("chat", &plain_layout, 0), stored, 0);
    for (int64_t position = 0; position <= 146; position++) {
        set_context("position %d", (int)position);
        int64_t expected = position < stored ? position : stored;
        assert_equal(match_parting(&plain_layout, position), expected);
        assert_equal(talk_match(talk_new(NULL, &plain_layout, position)), expected);
    }
}
END_TEST

START_TEST(longest_prefix_wins_among_sessions_that_begin_alike)
{
    for (uint32_t i = 0; i < COUNT(lengths); i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "%u", i);
        talk_save(talk_part(talk_new(name, &plain_layout, 0), lengths[i], i + 1), 200, 0);
    }
    for (uint32_t i = COUNT(lengths); i-- > 0;) {
        char name[16];
        (void)snprintf(name, sizeof name, "%u", i);
        assert_equal(talk_match(talk_part(talk_new(NULL, NULL, 300), lengths[i], i + 1)), 200);
        assert_equal(match_parting(NULL, 300), lengths[i]);
        assert_ok(kvk_delete(store, (const char *[]){name}, 1));
    }
    assert_equal(match_parting(NULL, 300), 0);
}
END_TEST

START_TEST(index_follows_appends_rewinds_and_renames)
{
    talk_save(talk_new("chat", &plain_layout, 0), 45, 0);
    for (int64_t position = 46; position <= 100; position++) {
        grow("chat", &plain_layout, 1);
        assert_equal(match_parting(&plain_layout, 300), position);
    }
    kvk_update update =
        planned((batch_plan){"chat", &plain_layout, .first = 40, .tokens = 60, .salt = 1})->update;
    update.rewind_to = 40;
    apply(&update);
    assert_ok(kvk_rename(store, "chat", "renamed"));
    assert_equal(match_parting(&plain_layout, 300), 40);
    assert_equal(talk_match(talk_part(talk_new(NULL, &plain_layout, 300), 40, 1)), 100);
}
END_TEST

static const kvk_field fields[] = {{"weights", "1234"}, {"adapter", ""}, {"weights", "5678"}};
static const struct {
    kvk_model model;
    const kvk_layout *layout;
    const char *scope;
    int64_t tokens;
} askers[] = {
    {{"model", fields, 1, fields + 1, 1}, &plain_layout, "ann", 60},
    {{"model", fields, 1, NULL, 0}, NULL, "ann", 60},
    {{"other", fields, 1, NULL, 0}, NULL, "ann", 0},
    {{"model", NULL, 0, NULL, 0}, NULL, "ann", 0},
    {{"model", fields, 2, NULL, 0}, NULL, "ann", 0},
    {{"model", fields + 2, 1, NULL, 0}, NULL, "ann", 0},
    {{"model", fields, 1, NULL, 0}, &sliding_layout, "ann", 0},
    {{"model", fields, 1, NULL, 0}, NULL, "bob", 0},
    {{"model", fields, 1, NULL, 0}, NULL, NULL, 0},
};

START_TEST(match_never_crosses_a_model_a_layout_or_a_scope)
{
    talk *stored = talk_new("chat", &plain_layout, 0);
    stored->prompt.scope = "ann";
    talk_save(stored, 60, 0);
    for (int named = 0; named < 2; named++) {
        talk *asked = talk_new(named ? "chat" : NULL, askers[_i].layout, 60);
        asked->prompt.model = &askers[_i].model;
        asked->prompt.scope = askers[_i].scope;
        assert_equal(talk_match(asked), askers[_i].tokens);
        assert_equal(asked->reason, askers[_i].tokens ? KVK_ALL_REUSED : KVK_OTHER_MODEL);
    }
}
END_TEST

START_TEST(model_with_no_name_is_reused_only_through_its_session)
{
    grow("chat", &plain_layout, 60);
    talk *asked = talk_new(NULL, &plain_layout, 60);
    asked->prompt.model = &(kvk_model){.name = ""};
    assert_equal(talk_match(asked), 0);
    asked->prompt.session = "chat";
    assert_equal(talk_match(asked), 60);
}
END_TEST

static const struct {
    uint32_t image;
    int64_t begin, end, parting, tokens;
} images[] = {
    {1, 40, 60, 100, 100}, {2, 40, 60, 100, 40}, {1, 40, 61, 100, 40}, {1, 41, 60, 100, 40},
    {1, 30, 60, 100, 30},  {1, 40, 60, 59, 40},  {1, 40, 60, 60, 60},  {0, 0, 0, 100, 40},
};

START_TEST(images_match_whole_or_not_at_all)
{
    kvk_span span = pattern_span(1, 40, 60);
    talk *stored = talk_new("chat", &plain_layout, 0);
    stored->prompt.spans = &span;
    stored->prompt.span_count = 1;
    talk_save(stored, 100, 0);
    span = pattern_span(images[_i].image, images[_i].begin, images[_i].end);
    talk *asked = talk_part(talk_new(NULL, &plain_layout, 120), images[_i].parting, 1);
    asked->prompt.spans = &span;
    asked->prompt.span_count = images[_i].image != 0;
    assert_equal(talk_match(asked), images[_i].tokens);
    asked->prompt.session = "chat";
    assert_equal(talk_match(asked), images[_i].tokens);
}
END_TEST

START_TEST(only_the_exact_and_untrimmed_front_is_offered)
{
    talk_save(talk_new("chat", &plain_layout, 0), 100, 0);
    kvk_update update = kvk_update_init("chat");
    update.inexact_from = 70;
    apply(&update);
    assert_equal(match_parting(NULL, 100), 70);
    assert_ok(kvk_trim(store, "chat", 50, 4, NULL));
    assert_equal(match_parting(NULL, 100), 4);
    assert_ok(kvk_trim(store, "chat", 50, 0, NULL));
    assert_equal(match_parting(NULL, 100), 0);
}
END_TEST

static const struct {
    const kvk_layout *layout;
} forgetful[] = {{&sliding_layout}, {&hybrid_layout}};

START_TEST(windows_and_state_match_only_where_they_were_kept)
{
    talk *stored = talk_new("chat", forgetful[_i].layout, 0);
    talk_save(stored, 48, KVK_CHECKPOINT);
    talk_save(stored, 70, KVK_CHECKPOINT);
    talk_save(stored, 100, 0);
    int64_t sinks = forgetful[_i].layout->layers[1].sinks;
    for (int64_t position = 0; position <= 101; position++) {
        set_context("position %d", (int)position);
        int64_t expected = position < sinks ? position : sinks;
        expected = position >= 100 ? 100 : position >= 70 ? 70 : position >= 48 ? 48 : expected;
        talk *asked = talk_part(talk_new(NULL, forgetful[_i].layout, 200), position, 1);
        assert_equal(talk_match(asked), expected);
        bool more_agrees = expected < position && position <= 100;
        assert_equal(asked->reason, more_agrees ? KVK_CANNOT_GO_BACK : KVK_NEW_TOKENS);
    }
    kvk_update update = kvk_update_init("chat");
    update.inexact_from = 69;
    apply(&update);
    assert_equal(match_parting(NULL, 100), 48);
}
END_TEST

START_TEST(recurrent_session_matches_where_its_state_was_taken)
{
    kvk_update update = next_tokens("chat", &hybrid_layout, 30);
    update.model = &talk_model;
    apply(&update);
    assert_equal(match_parting(NULL, 100), 0);
    apply(&planned((batch_plan){"chat", &hybrid_layout, 30, 30, .state_position = 50})->update);
    assert_equal(match_parting(NULL, 100), 50);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("match");
    TCase *tests = add_store_case(suite, "match");
    tcase_add_loop_test(tests, match_is_exact_to_the_token, 0, COUNT(lengths));
    tcase_add_test(tests, longest_prefix_wins_among_sessions_that_begin_alike);
    tcase_add_test(tests, index_follows_appends_rewinds_and_renames);
    tcase_add_loop_test(tests, match_never_crosses_a_model_a_layout_or_a_scope, 0, COUNT(askers));
    tcase_add_test(tests, model_with_no_name_is_reused_only_through_its_session);
    tcase_add_loop_test(tests, images_match_whole_or_not_at_all, 0, COUNT(images));
    tcase_add_test(tests, only_the_exact_and_untrimmed_front_is_offered);
    tcase_add_loop_test(tests, windows_and_state_match_only_where_they_were_kept, 0,
                        COUNT(forgetful));
    tcase_add_test(tests, recurrent_session_matches_where_its_state_was_taken);
    return suite;
}
