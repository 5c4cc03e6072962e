/* What a resume leaves behind: nothing in the file, and counts and a use for a later commit. */
#include "session/talk.h"
#include "storage/env/txn.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static talk *talk_of(const char *name, uint32_t salt, int64_t count)
{
    return talk_part(talk_new(name, &plain_layout, count), 0, salt);
}

static kvk_status read_resumes(txn *in, void *resumes)
{
    *(uint64_t *)resumes = in->totals.counters.resumes;
    return KVK_OK;
}

static uint64_t committed_resumes(void)
{
    uint64_t resumes = 0;
    assert_ok(txn_read(store, read_resumes, &resumes));
    return resumes;
}

static kvk_status resume_in(txn *in, void *context)
{
    (void)in;
    (void)context;
    assert_equal(talk_resume(talk_of("a", 1, 20)), 10);
    return KVK_OK;
}

/* It would wait for ever for this writer. */
START_TEST(resume_writes_nothing_and_waits_for_no_writer)
{
    talk_save(talk_of("a", 1, 0), 10, 0);
    size_t size = 0;
    void *before = read_file(DATA_PATH, &size);
    assert_ok(txn_write(store, resume_in, NULL));
    assert_ok(resume_in(NULL, NULL));
    void *after = read_file(DATA_PATH, &size);
    assert_bytes(after, before, size);
    assert_equal(counters().resumes, 2);
    free(before);
    free(after);
}
END_TEST

START_TEST(use_travels_with_a_change_a_sync_or_the_close)
{
    talk_save(talk_of("a", 1, 0), 10, 0);
    kvk_session saved = describe(store, "a");
    usleep(2000);
    talk_resume(talk_of(NULL, 1, 20));
    assert_equal(committed_resumes(), 0);
    if (_i == 0)
        grow("other", &plain_layout, 1);
    else if (_i == 1)
        assert_ok(kvk_sync(store));
    else
        reopen_store();
    assert_equal(committed_resumes(), 1);
    assert_equal(counters().resumes, 1);
    ck_assert_int_gt(describe(store, "a").used_ms, saved.used_ms);
    assert_equal(describe(store, "a").revision, saved.revision);
}
END_TEST

START_TEST(change_that_fails_or_changes_nothing_loses_no_count)
{
    talk_resume(talk_of(NULL, 1, 20));
    assert_fails(kvk_trim(store, "missing", 1, KVK_UNSET, NULL), KVK_NOT_FOUND, "missing");
    kvk_gc_options options = kvk_gc_options_init();
    options.dry_run = true;
    assert_ok(kvk_gc(store, &options, NULL));
    talk_resume(talk_of(NULL, 1, 20));
    grow("other", &plain_layout, 1);
    grow("other", &plain_layout, 1);
    assert_equal(committed_resumes(), 2);
    assert_equal(counters().resumes, 2);
}
END_TEST

START_TEST(close_records_more_uses_than_one_commit_carries)
{
    enum {
        SESSIONS = USES_PER_COMMIT + 20
    };
    char names[SESSIONS][12];
    for (uint32_t i = 0; i < SESSIONS; i++) {
        (void)snprintf(names[i], sizeof names[i], "%u", i);
        talk_save(talk_of(names[i], i + 1, 0), 4, 0);
    }
    int64_t saved = describe(store, names[SESSIONS - 1]).used_ms;
    usleep(2000);
    for (uint32_t i = 0; i < SESSIONS; i++)
        talk_resume(talk_of(NULL, i + 1, 8));
    assert_ok(kvk_delete(store, (const char *[]){"0"}, 1));
    reopen_store();
    for (uint32_t i = 1; i < SESSIONS; i++)
        ck_assert_int_gt(describe(store, names[i]).used_ms, saved);
}
END_TEST

START_TEST(resumes_are_counted_by_reason_and_outlast_a_compaction)
{
    talk_save(talk_of("a", 1, 0), 10, 0);
    talk_resume(talk_of(NULL, 1, 10));
    talk_resume(talk_of(NULL, 1, 30));
    talk_resume(talk_of(NULL, 2, 5));
    talk_resume(talk_new(NULL, &sliding_layout, 7));
    talk_match(talk_of(NULL, 1, 10));
    assert_ok(kvk_set_margin(store, 12345));
    uint64_t written = counters().bytes_written;
    ck_assert_uint_ge(written, usage_of(store).live_bytes);
    close_store();
    assert_ok(kvk_compact(STORE_PATH, NULL, NULL));
    store = open_store(STORE_PATH);
    kvk_counters counts = counters();
    assert_equal(counts.resumes, 4);
    assert_equal(counts.tokens_asked, 10 + 30 + 5 + 7);
    assert_equal(counts.tokens_reused, 9 + 10);
    assert_equal(counts.reasons[KVK_ALL_REUSED], 1);
    assert_equal(counts.reasons[KVK_NEW_TOKENS], 2);
    assert_equal(counts.reasons[KVK_OTHER_MODEL], 1);
    assert_equal(counts.damage, 0);
    assert_equal(usage_of(store).margin, 12345);
    ck_assert_uint_ge(counts.bytes_written, written);
}
END_TEST

static kvk_status find_damage(void *context, const kvk_session *candidate)
{
    (void)context;
    return kvk_fail(KVK_DAMAGED, "%s is damaged", candidate->name);
}

START_TEST(resume_that_meets_damage_is_counted)
{
    talk_save(talk_of("a", 1, 0), 10, 0);
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_reuse *reuse = NULL;
    assert_ok(kvk_restore(snapshot, &talk_of(NULL, 1, 20)->prompt, &(kvk_loader){find_damage, NULL},
                          &reuse));
    kvk_snapshot_end(snapshot);
    assert_equal(counters().damage, 1);
    assert_equal(counters().reasons[KVK_UNSOUND], 1);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("uses");
    TCase *tests = add_store_case(suite, "uses");
    tcase_add_test(tests, resume_writes_nothing_and_waits_for_no_writer);
    tcase_add_loop_test(tests, use_travels_with_a_change_a_sync_or_the_close, 0, 3);
    tcase_add_test(tests, change_that_fails_or_changes_nothing_loses_no_count);
    tcase_add_test(tests, close_records_more_uses_than_one_commit_carries);
    tcase_add_test(tests, resumes_are_counted_by_reason_and_outlast_a_compaction);
    tcase_add_test(tests, resume_that_meets_damage_is_counted);
    return suite;
}
