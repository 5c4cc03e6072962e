/* Long operations report progress, and can be cancelled. */
#include "support/fixture.h"

#include <stdlib.h>

enum {
    TOKENS = 200,
    TOKEN_BYTES = 100 * 1024
};

typedef struct watcher {
    int reports, cancel_at;
    uint64_t done, total;
    bool writes;
} watcher;

static bool watch(void *context, uint64_t done, uint64_t total)
{
    watcher *seen = context;
    assert_that(seen->done <= done && done <= total, "progress went back, or past its total");
    assert_that(!seen->cancel_at || seen->reports < seen->cancel_at, "it went on after a cancel");
    seen->done = done;
    seen->total = total;
    if (seen->writes)
        grow("log", &plain_layout, 1);
    return ++seen->reports != seen->cancel_at;
}

static void assert_finished(const watcher *seen)
{
    ck_assert_int_ge(seen->reports, 2);
    ck_assert_uint_ge(seen->total, (uint64_t)TOKENS * TOKEN_BYTES);
    assert_equal(seen->done, seen->total);
}

static kvk_update long_append(void)
{
    static shape built;
    built = (shape){0};
    return next_tokens("chat", shape_add_bytes(&built, TOKEN_BYTES), TOKENS);
}

static kvk_status read_all(watcher *seen)
{
    kvk_read_options options = kvk_read_options_init();
    options.progress = (kvk_progress){watch, seen};
    kvk_snapshot *snapshot = NULL;
    assert_ok(kvk_snapshot_begin(store, &options, &snapshot));
    kvk_output output = {.data = allocate((size_t)TOKENS * TOKEN_BYTES)};
    kvk_status status = kvk_read(find_session(snapshot, "chat"), NULL, &output, 1);
    free(output.data);
    kvk_snapshot_end(snapshot);
    return status;
}

static kvk_status verify_all(watcher *seen)
{
    kvk_verify_options options = kvk_verify_options_init();
    options.progress = (kvk_progress){watch, seen};
    return kvk_verify(store, &options);
}

START_TEST(append_reports_to_the_end_under_no_lock)
{
    watcher seen = {.writes = true};
    kvk_update update = long_append();
    update.progress = (kvk_progress){watch, &seen};
    apply(&update);
    assert_finished(&seen);
    assert_equal(describe(store, "log").position, seen.reports);
    assert_intact("chat");
}
END_TEST

START_TEST(append_cancelled_at_any_report_changes_nothing)
{
    kvk_update update = long_append();
    remember_store();
    for (int cancel_at = 1;; cancel_at++) {
        watcher seen = {.cancel_at = cancel_at};
        update.progress = (kvk_progress){watch, &seen};
        kvk_status status = kvk_append(store, &update, NULL);
        if (seen.reports < cancel_at) {
            assert_ok(status);
            assert_finished(&seen);
            break;
        }
        assert_fails(status, KVK_CANCELLED, "cancel");
        assert_store_unchanged();
        assert_sound(store);
    }
    assert_intact("chat");
}
END_TEST

START_TEST(read_and_verify_report_and_can_be_cancelled)
{
    kvk_status (*operation)(watcher *) = _i ? verify_all : read_all;
    kvk_update update = long_append();
    apply(&update);
    watcher whole = {0};
    assert_ok(operation(&whole));
    assert_finished(&whole);
    watcher cancelled = {.cancel_at = 2};
    assert_fails(operation(&cancelled), KVK_CANCELLED, "cancel");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("progress");
    TCase *tests = add_store_case(suite, "progress");
    tcase_add_test(tests, append_reports_to_the_end_under_no_lock);
    tcase_add_test(tests, append_cancelled_at_any_report_changes_nothing);
    tcase_add_loop_test(tests, read_and_verify_report_and_can_be_cancelled, 0, 2);
    return suite;
}
