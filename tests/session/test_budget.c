/* The budget, and collecting on demand. */
#include "session/talk.h"

#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

/* Ten tokens. What else a session takes is far less than half of that. */
#define UNIT (160 * KIB)

static shape wide;
static char dropped[256];
static uint64_t freed;

static void note_drop(void *context, const char *session, uint64_t bytes)
{
    (void)context;
    (void)snprintf(dropped + strlen(dropped), sizeof dropped - strlen(dropped), "%s", session);
    freed += bytes;
}

static talk *talk_of(const char *name, int64_t count)
{
    return talk_part(talk_new(name, &wide.layout, count), 0, (uint32_t)name[0]);
}

static void fill(void)
{
    shape_add_bytes(&wide, UNIT / 10);
    talk_save(talk_of("a", 0), 10, 0);
    talk_save(talk_of("b", 0), 10, 0);
    talk_save(talk_of("c", 0), 10, 0);
}

static void fill_budget(void)
{
    fill();
    assert_ok(kvk_set_budget(store, 3 * UNIT + UNIT / 2));
}

static kvk_status add(const char *name, int64_t tokens, kvk_change *change)
{
    kvk_update update = next_tokens(name, &wide.layout, tokens);
    update.drops.report = note_drop;
    return kvk_append(store, &update, change);
}

static uint64_t collect(int64_t max_bytes, int64_t older_than_ms, bool dry_run)
{
    kvk_gc_options options = kvk_gc_options_init();
    options.max_bytes = max_bytes;
    options.older_than_ms = older_than_ms;
    options.dry_run = dry_run;
    options.drops.report = note_drop;
    uint64_t left = 0;
    dropped[0] = '\0';
    freed = 0;
    assert_ok(kvk_gc(store, &options, &left));
    return left;
}

START_TEST(least_recently_used_sessions_go_and_are_reported)
{
    fill_budget();
    assert_ok(add("a", 1, NULL));
    kvk_change change;
    assert_ok(add("d", 20, &change));
    ck_assert_str_eq(dropped, "bc");
    assert_equal(change.dropped_sessions, 2);
    ck_assert_uint_ge(freed, 2 * UNIT);
    assert_sessions("a d");
    ck_assert_uint_le(usage_of(store).live_bytes, usage_of(store).budget);
}
END_TEST

START_TEST(resuming_is_use_but_inspecting_is_not)
{
    fill_budget();
    assert_equal(talk_resume(talk_of("a", 20)), 10);
    assert_equal(talk_match(talk_of("b", 20)), 10);
    assert_talk("b", talk_of("b", 10));
    assert_sound(store);
    assert_ok(add("d", 10, NULL));
    assert_sessions("a c d");
}
END_TEST

START_TEST(pinned_sessions_and_those_being_written_stay)
{
    fill_budget();
    set_flags("a", KVK_PIN);
    assert_ok(add("b", 1, NULL));
    assert_ok(add("c", 1, NULL));
    assert_ok(add("b", 10, NULL));
    assert_sessions("a b");
    set_flags("a", KVK_UNPIN);
    assert_ok(add("b", 10, NULL));
    assert_sessions("b");
}
END_TEST

static const int64_t too_many[] = {26, 600};

START_TEST(change_that_cannot_fit_drops_nothing)
{
    fill_budget();
    set_flags("c", KVK_PIN);
    assert_refused(add("d", too_many[_i], NULL), KVK_NO_SPACE, "budget");
    ck_assert_str_eq(dropped, "");
}
END_TEST

START_TEST(every_session_of_a_batch_stays)
{
    fill_budget();
    kvk_update updates[] = {kvk_update_init("a"), next_tokens("d", &wide.layout, 10)};
    assert_ok(kvk_append_many(store, updates, 2, NULL));
    assert_sessions("a c d");
}
END_TEST

START_TEST(shared_blocks_count_once)
{
    fill_budget();
    assert_ok(kvk_fork(store, "a", "e", KVK_UNSET, NULL, NULL));
    assert_ok(kvk_fork(store, "a", "f", KVK_UNSET, NULL, NULL));
    assert_sessions("a b c e f");
    assert_ok(add("d", 10, NULL));
    assert_sessions("c d e f");
    assert_talk("e", talk_of("a", 10));
}
END_TEST

START_TEST(store_over_its_budget_can_shrink_and_the_limit_can_be_lifted)
{
    fill();
    assert_ok(kvk_set_budget(store, UNIT));
    assert_ok(kvk_rewind(store, "c", 0, NULL));
    assert_ok(kvk_set_budget(store, 0));
    assert_ok(add("d", 50, NULL));
    assert_ok(kvk_gc(store, NULL, NULL));
    assert_sessions("a b c d");
}
END_TEST

START_TEST(another_process_honours_the_budget)
{
    fill_budget();
    kvk_update update = next_tokens("d", &wide.layout, 10);
    pid_t child = fork();
    ck_assert_int_ge(child, 0);
    if (child == 0) {
        kvk_store *own = NULL;
        _exit(kvk_open(STORE_PATH, NULL, &own) != KVK_OK ||
              kvk_append(own, &update, NULL) != KVK_OK);
    }
    int status = -1;
    ck_assert(waitpid(child, &status, 0) == child && status == 0);
    assert_sessions("b c d");
}
END_TEST

START_TEST(collecting_by_size_does_what_its_dry_run_said)
{
    fill();
    uint64_t before = usage_of(store).live_bytes;
    remember_store();
    uint64_t left = collect(2 * UNIT, KVK_UNSET, true);
    ck_assert_str_eq(dropped, "ab");
    assert_store_unchanged();
    assert_equal(collect(2 * UNIT, KVK_UNSET, false), left);
    ck_assert_str_eq(dropped, "ab");
    assert_equal(usage_of(store).live_bytes, left);
    assert_equal(freed, before - left);
    assert_sessions("c");
}
END_TEST

START_TEST(collecting_goes_by_the_budget_or_by_age_and_spares_pins)
{
    fill();
    set_flags("b", KVK_PIN);
    collect(KVK_UNSET, INT64_C(3600000), false);
    assert_sessions("a b c");
    assert_ok(kvk_set_budget(store, 3 * UNIT));
    collect(KVK_UNSET, KVK_UNSET, false);
    assert_sessions("b c");
    collect(KVK_UNSET, 0, false);
    assert_sessions("b");
    ck_assert_uint_ge(collect(0, KVK_UNSET, false), UNIT);
    assert_sessions("b");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("budget");
    TCase *tests = add_store_case(suite, "budget");
    tcase_add_test(tests, least_recently_used_sessions_go_and_are_reported);
    tcase_add_test(tests, resuming_is_use_but_inspecting_is_not);
    tcase_add_test(tests, pinned_sessions_and_those_being_written_stay);
    tcase_add_loop_test(tests, change_that_cannot_fit_drops_nothing, 0, COUNT(too_many));
    tcase_add_test(tests, every_session_of_a_batch_stays);
    tcase_add_test(tests, shared_blocks_count_once);
    tcase_add_test(tests, store_over_its_budget_can_shrink_and_the_limit_can_be_lifted);
    tcase_add_test(tests, another_process_honours_the_budget);
    tcase_add_test(tests, collecting_by_size_does_what_its_dry_run_said);
    tcase_add_test(tests, collecting_goes_by_the_budget_or_by_age_and_spares_pins);
    return suite;
}
