/* What is evicted, and what a save keeps when it does not fit. */
#include "session/talk.h"

#include <stdio.h>

/* Each is a record of its own. */
#define TOKEN INT64_C(4000)

static shape wide;

static void set_up(int64_t budget_tokens)
{
    shape_add_bytes(&wide, TOKEN);
    assert_ok(kvk_set_budget(store, (uint64_t)(budget_tokens * TOKEN)));
}

/* All conversations begin with the same two tokens. */
static talk *conversation(uint32_t number, int64_t count)
{
    return talk_part(talk_new(NULL, &wide.layout, count), 2, number + 1);
}

/* Resumes and saves a prompt, and gives how much of it was stored before. */
static int64_t ask(uint32_t number, int64_t count)
{
    talk *of = conversation(number, count);
    int64_t reused = talk_resume(of);
    kvk_update rest = talk_rest(of);
    assert_ok(kvk_save(store, &of->prompt, &of->base, &rest, NULL));
    return reused;
}

static int64_t stored(uint32_t number, int64_t count)
{
    return talk_match(conversation(number, count));
}

START_TEST(unnamed_session_loses_its_end_and_keeps_its_turn)
{
    set_up(100);
    ask(0, 45);
    ask(1, 45);
    ask(2, 22);
    int64_t left = stored(0, 45);
    assert_that(left >= 28 && left < 36, "%d tokens are left", (int)left);
    ask(3, 12);
    ck_assert_int_lt(stored(0, 45), left - 8);
    assert_equal(stored(1, 45), 45);
    assert_equal(counters().evictions, 0);
    assert_equal(counters().shortenings, 2);
    ck_assert_uint_ge(counters().evicted_bytes, 18 * TOKEN);
}
END_TEST

START_TEST(cut_takes_little_more_than_is_needed)
{
    shape_add_bytes(&wide, KIB);
    ask(0, 4000);
    kvk_gc_options options = kvk_gc_options_init();
    options.max_bytes = 3 * MIB;
    assert_ok(kvk_gc(store, &options, NULL));
    ck_assert_int_ge(stored(0, 4000), 2850);
    ck_assert_uint_le(usage_of(store).live_bytes, 3 * MIB);
}
END_TEST

START_TEST(hybrid_session_is_shortened_to_a_checkpoint)
{
    shape_add_bytes(&wide, TOKEN);
    shape_add_layer(&wide, 1);
    shape_add_state(&wide, KVK_F32, 4, 4);
    talk *first = conversation(0, 0);
    talk_save(first, 20, KVK_CHECKPOINT);
    talk_save(first, 45, KVK_CHECKPOINT);
    assert_ok(kvk_set_budget(store, 60 * TOKEN));
    ask(1, 20);
    assert_equal(stored(0, 45), 20);
}
END_TEST

START_TEST(cut_never_ends_inside_a_span)
{
    set_up(60);
    talk *first = conversation(0, 45);
    const kvk_span image = {{10, 44}, {1}};
    first->prompt.spans = &image;
    first->prompt.span_count = 1;
    talk_save(first, 45, 0);
    ask(1, 22);
    assert_equal(describe(store, first->base.session).position, 10);
    assert_equal(describe(store, first->base.session).inexact_from, KVK_UNSET);
}
END_TEST

START_TEST(shared_opening_is_no_use_of_a_session)
{
    set_up(100);
    talk_save(talk_part(talk_new("abandoned", &wide.layout, 0), 2, 1000), 30, 0);
    for (uint32_t number = 0; number < 10; number++) {
        assert_equal(ask(number, 20), 2);
        talk_save(talk_new(NULL, &wide.layout, 0), 2, 0);
    }
    ck_assert(!has_session(store, "abandoned"));
}
END_TEST

/* Four conversations take turns, and more than the budget holds passes between two turns of one. */
START_TEST(conversations_outlast_prompts_that_never_come_back)
{
    set_up(400);
    int64_t missed = 0;
    for (uint32_t turn = 0, other = 100; turn < 160; turn++) {
        int64_t count = 20 + turn / 4;
        bool lost = ask(turn % 4, count) < count - 1;
        missed += lost && turn >= 80;
        for (int i = 0; i < 6; i++)
            ask(other++, 22);
        /* What was learnt outlasts the process. */
        if (turn == 100)
            reopen_store();
    }
    assert_equal(missed, 0);
}
END_TEST

/* Least recently used is always the next one asked for. */
START_TEST(cycle_larger_than_the_budget_is_partly_reused)
{
    set_up(400);
    int64_t reused = 0;
    for (uint32_t turn = 0; turn < 400; turn++)
        reused += ask(turn % 20, 30) * (turn >= 200);
    ck_assert_int_gt(reused, 200 * 30 / 3);
}
END_TEST

START_TEST(huge_prompt_takes_only_a_share_from_conversations_that_come_back)
{
    set_up(400);
    for (uint32_t turn = 0, other = 100; turn < 100; turn++) {
        ask(turn % 8, 30 + turn / 8);
        ask(other++, 8);
    }
    ask(50, 390);
    for (uint32_t number = 0; number < 8; number++)
        assert_equal(stored(number, 41), 41);
    ck_assert_int_ge(stored(50, 390), 400 / 8 - 2);
}
END_TEST

START_TEST(session_that_is_being_appended_to_outlasts_older_prompts)
{
    set_up(200);
    for (uint32_t turn = 0; turn < 100; turn++) {
        grow_under("stream", &wide.layout, 1, 10, KVK_UNSET);
        ask(turn % 12, 20 + turn / 12);
        assert_equal(describe(store, "stream").position, turn + 1);
    }
}
END_TEST

static const int64_t budgets[] = {20, 300, 2500};

START_TEST(prompt_past_the_budget_keeps_the_prefix_that_fits)
{
    set_up(budgets[_i]);
    ask(1, 10);
    int64_t count = 2 * budgets[_i];
    talk *of = conversation(0, count);
    kvk_change change;
    for (int again = 0; again < 2; again++) {
        kvk_update rest = talk_rest(of);
        assert_ok(kvk_save(store, &of->prompt, &of->base, &rest, &change));
        ck_assert_int_ge(change.position, budgets[_i] * 95 / 100 - 1);
        assert_equal(change.unsaved_count, count - change.position);
        assert_equal(of->base.position, change.position);
        assert_equal(stored(0, count), change.position);
        ck_assert_uint_le(usage_of(store).live_bytes, usage_of(store).budget);
    }
}
END_TEST

START_TEST(named_or_pinned_prompt_past_the_budget_is_refused_whole)
{
    set_up(100);
    ask(1, 10);
    talk *of = conversation(0, 200);
    of->prompt.session = _i == 0 ? "named" : NULL;
    kvk_update rest = talk_rest(of);
    rest.flags = _i == 0 ? 0 : KVK_PIN;
    assert_refused(kvk_save(store, &of->prompt, &of->base, &rest, NULL), KVK_NO_SPACE, "budget");
}
END_TEST

START_TEST(prompt_that_pins_leave_no_room_for_is_refused)
{
    set_up(0);
    talk_save(conversation(1, 0), 100, KVK_PIN);
    assert_ok(kvk_set_budget(store, usage_of(store).live_bytes + KIB));
    talk *of = conversation(0, _i == 0 ? 5 : 200);
    kvk_update rest = talk_rest(of);
    assert_refused(kvk_save(store, &of->prompt, &of->base, &rest, NULL), KVK_NO_SPACE, "budget");
}
END_TEST

START_TEST(large_save_takes_the_room_of_the_session_whose_opening_it_shares)
{
    set_up(100);
    talk_save(talk_part(talk_new(_i ? "old" : NULL, &wide.layout, 0), 2, 1000), 90, 0);
    assert_equal(ask(0, 90), 2);
    assert_equal(stored(0, 90), 90);
    ck_assert_uint_le(usage_of(store).live_bytes, usage_of(store).budget);
}
END_TEST

static bool check_room(void *context, uint64_t done, uint64_t total)
{
    (void)done;
    (void)total;
    ++*(int *)context;
    ck_assert(!has_session(store, "old"));
    return true;
}

START_TEST(room_is_made_before_a_large_append_is_written)
{
    set_up(4000);
    grow("old", &wide.layout, 3000);
    int reports = 0;
    kvk_update update = next_tokens("new", &wide.layout, 3000);
    update.progress = (kvk_progress){check_room, &reports};
    assert_equal(apply(&update).dropped_sessions, 1);
    ck_assert_int_gt(reports, 0);
}
END_TEST

/* The rows of each fit the budget, but not always with their index. */
START_TEST(save_that_is_refused_evicts_nothing)
{
    shape_add_bytes(&wide, 64);
    assert_ok(kvk_set_budget(store, 400 * KIB));
    int refusals = 0;
    for (int64_t count = 6000; count > 4000; count -= 25, refusals++) {
        ask(1, 100);
        talk *of = conversation(0, count);
        of->prompt.session = "large";
        kvk_update rest = talk_rest(of);
        kvk_status status = kvk_save(store, &of->prompt, &of->base, &rest, NULL);
        if (status == KVK_OK)
            break;
        assert_equal(status, KVK_NO_SPACE);
        assert_equal(stored(1, 100), 100);
    }
    ck_assert_int_gt(refusals, 5);
    ck_assert_uint_gt(usage_of(store).live_bytes, 397 * KIB);
    ck_assert(has_session(store, "large"));
}
END_TEST

START_TEST(base_outlasts_the_conversation_that_displaced_it)
{
    set_up(100);
    talk_save(talk_part(talk_new("chat", &wide.layout, 0), 2, 1), 30, 0);
    talk_save(talk_part(talk_new("chat", &wide.layout, 0), 2, 2), 30, 0);
    talk *of = talk_part(conversation(0, 90), 12, 3);
    assert_equal(talk_resume(of), 12);
    talk_save(of, 90, 0);
    assert_equal(talk_match(of), 90);
    ck_assert(!has_session(store, "chat"));
}
END_TEST

START_TEST(save_that_looks_for_no_other_prefix_keeps_its_base)
{
    set_up(100);
    ask(1, 90);
    talk *of = conversation(0, 90);
    assert_equal(talk_resume(of), 2);
    talk_save(of, 90, KVK_OWN_ROWS);
    assert_equal(talk_match(of), 90);
    ck_assert_uint_le(usage_of(store).live_bytes, usage_of(store).budget);
}
END_TEST

static bool take_the_room(void *context, uint64_t done, uint64_t total)
{
    (void)total;
    if (done == 0)
        grow("other", &wide.layout, 1900);
    uint64_t *most = context, used = usage_of(store).disk_bytes;
    *most = used > *most ? used : *most;
    return true;
}

START_TEST(room_that_another_takes_during_a_large_append_is_made_again)
{
    set_up(4000);
    uint64_t most = 0;
    kvk_update update = next_tokens("new", &wide.layout, 3800);
    update.progress = (kvk_progress){take_the_room, &most};
    assert_equal(apply(&update).dropped_sessions, 1);
    ck_assert_uint_le(most, usage_of(store).budget * 115 / 100 + 2 * MIB);
}
END_TEST

static void note_left(void *context, const char *session, uint64_t bytes)
{
    (void)session;
    (void)bytes;
    uint64_t *most = context, left = usage_of(store).sessions;
    *most = left > *most ? left : *most;
}

START_TEST(gc_commits_as_it_goes)
{
    for (int i = 0; i < 700; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "%d", i);
        grow(name, &plain_layout, 1);
    }
    set_flags("5", KVK_PIN);
    uint64_t most_left = 0;
    kvk_gc_options options = kvk_gc_options_init();
    *(_i == 0 ? &options.max_bytes : &options.older_than_ms) = 0;
    options.drops = (kvk_drops){note_left, &most_left};
    assert_ok(kvk_gc(store, &options, NULL));
    assert_sessions("5");
    ck_assert_uint_ge(most_left, 400);
    assert_equal(counters().evictions, 699);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("eviction");
    TCase *tests = add_store_case(suite, "eviction");
    tcase_add_test(tests, unnamed_session_loses_its_end_and_keeps_its_turn);
    tcase_add_test(tests, cut_takes_little_more_than_is_needed);
    tcase_add_test(tests, hybrid_session_is_shortened_to_a_checkpoint);
    tcase_add_test(tests, cut_never_ends_inside_a_span);
    tcase_add_test(tests, shared_opening_is_no_use_of_a_session);
    tcase_add_test(tests, conversations_outlast_prompts_that_never_come_back);
    tcase_add_test(tests, cycle_larger_than_the_budget_is_partly_reused);
    tcase_add_test(tests, huge_prompt_takes_only_a_share_from_conversations_that_come_back);
    tcase_add_test(tests, session_that_is_being_appended_to_outlasts_older_prompts);
    tcase_add_loop_test(tests, prompt_past_the_budget_keeps_the_prefix_that_fits, 0,
                        COUNT(budgets));
    tcase_add_loop_test(tests, named_or_pinned_prompt_past_the_budget_is_refused_whole, 0, 2);
    tcase_add_loop_test(tests, prompt_that_pins_leave_no_room_for_is_refused, 0, 2);
    tcase_add_loop_test(tests, large_save_takes_the_room_of_the_session_whose_opening_it_shares, 0,
                        2);
    tcase_add_test(tests, room_is_made_before_a_large_append_is_written);
    tcase_add_test(tests, save_that_is_refused_evicts_nothing);
    tcase_add_test(tests, base_outlasts_the_conversation_that_displaced_it);
    tcase_add_test(tests, save_that_looks_for_no_other_prefix_keeps_its_base);
    tcase_add_test(tests, room_that_another_takes_during_a_large_append_is_made_again);
    tcase_add_loop_test(tests, gc_commits_as_it_goes, 0, 2);
    return suite;
}
