/* Free pages go back to the disk, and leave no trace, while the store is in use. */
#include "space.h"

#include "storage/env/holes.h"
#include "system/confine.h"
#include "system/intercept.h"
#include "system/peer.h"

#include <fcntl.h>
#include <lmdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define SECRET_SALT 77
#define EMPTY_STORE (900 * KIB) /* with its lock file and its reserve */

static int punches, page_writes, punch_error;

static verdict count_calls(system_call call)
{
    punches += call == CALL_PUNCH;
    page_writes += call == CALL_PAGE_WRITE;
    return (verdict){.error = call == CALL_PUNCH ? punch_error : 0};
}

static void write_secret(int64_t bytes)
{
    apply(&planned((batch_plan){"secret", wide_layout(), .tokens = bytes / TOKEN_BYTES,
                                .salt = SECRET_SALT})
               ->update);
}

static bool file_has(const void *bytes, size_t count)
{
    size_t size = 0;
    /* Closing another descriptor of the file could drop this process's locks. */
    struct stat file;
    assert_call(fstat(store->env->file, &file) == 0);
    size = (size_t)file.st_size;
    void *contents = allocate(size);
    assert_equal(pread(store->env->file, contents, size, 0), size);
    bool found = memmem(contents, size, bytes, count) != NULL;
    free(contents);
    return found;
}

static bool file_has_secret(void)
{
    static uint8_t row[TOKEN_BYTES];
    pattern_row(SECRET_SALT, wide_layout()->layers, 0, 1, row);
    return file_has(row, 64);
}

START_TEST(what_the_latest_commit_freed_is_erased_and_given_back)
{
    grow_bytes("kept", MIB);
    write_secret(12 * MIB);
    delete_session("secret");
    assert_that(file_has_secret(), "the test cannot see the rows");
    remember_store();
    assert_ok(holes_give_back(store, SIZE_MAX));
    assert_store_unchanged();
    assert_that(!file_has_secret(), "deleted rows are still in the file");
    ck_assert_int_lt(store_disk_bytes(), MIB + MIB / 8 + EMPTY_STORE);
    grow_bytes("kept", 12 * MIB);
    assert_intact("kept");
}
END_TEST

START_TEST(without_holes_it_is_overwritten_once)
{
    grow_bytes("kept", MIB);
    write_secret(MIB);
    delete_session("secret");
    punch_error = EOPNOTSUPP;
    intercept(count_calls);
    assert_ok(holes_give_back(store, SIZE_MAX));
    assert_that(page_writes > 0 && !file_has_secret(), "deleted rows are still in the file");
    page_writes = 0;
    assert_ok(holes_give_back(store, SIZE_MAX));
    assert_equal(page_writes, 0);
    assert_intact("kept");
}
END_TEST

START_TEST(holes_are_not_made_twice)
{
    for (int i = 0; i < 20; i++)
        grow_bytes(numbered(i), 256 * KIB);
    for (int i = 0; i < 20; i += 2)
        delete_session(numbered(i));
    intercept(count_calls);
    assert_ok(holes_give_back(store, SIZE_MAX));
    ck_assert_int_ge(punches, 10);
    punches = 0;
    assert_ok(holes_give_back(store, SIZE_MAX));
    assert_equal(punches + page_writes, 0);
}
END_TEST

START_TEST(a_failed_punch_is_reported)
{
    write_secret(MIB);
    delete_session("secret");
    punch_error = EIO;
    intercept(count_calls);
    assert_fails(holes_give_back(store, SIZE_MAX), KVK_IO, "give back", STORE_PATH);
}
END_TEST

static verdict fail_sync(system_call call)
{
    return (verdict){.error = call == CALL_SYNC ? EIO : 0};
}

START_TEST(pages_that_a_failed_commit_left_past_the_end_go_too)
{
    close_store();
    assert_ok(kvk_open(STORE_PATH, NULL, &store));
    batch *secret =
        planned((batch_plan){"secret", wide_layout(), .tokens = 64, .salt = SECRET_SALT});
    intercept(fail_sync);
    assert_that(kvk_append(store, &secret->update, NULL) != KVK_OK, "the commit did not fail");
    intercept(NULL);
    assert_that(file_has_secret(), "the test cannot see the rows");
    assert_ok(holes_give_back(store, SIZE_MAX));
    assert_that(!file_has_secret(), "rows that were never committed are still in the file");
}
END_TEST

static void hold_snapshot(peer parent, int64_t forked)
{
    if (forked)
        reopen_store();
    kvk_snapshot *snapshot = begin_snapshot(store);
    ask(parent, 0);
    const kvk_session *session = find_session(snapshot, "held");
    uint32_t *salts = allocate((size_t)session->position * sizeof *salts);
    assert_ok(compare_content(session, salts, 0));
    free(salts);
    kvk_snapshot_end(snapshot);
}

START_TEST(a_snapshot_keeps_its_rows_and_is_named)
{
    write_secret(4 * MIB);
    grow_bytes("held", 2 * MIB);
    delete_session("secret");
    peer reader = (_i ? start_process : start_thread)(hold_snapshot, _i);
    hear(reader);
    delete_session("held");
    char holder[64];
    snprintf(holder, sizeof holder, _i ? "process %d " : "this process (%d)",
             _i ? reader.pid : getpid());
    assert_fails(holes_give_back(store, SIZE_MAX), KVK_BUSY, "snapshot", holder);
    assert_that(!file_has_secret(), "what was deleted before the snapshot is still in the file");
    tell(reader, 0);
    finish(reader);
    assert_ok(holes_give_back(store, SIZE_MAX));
    ck_assert_int_lt(store_disk_bytes(), EMPTY_STORE);
}
END_TEST

START_TEST(a_snapshot_from_after_the_deletion_or_of_a_dead_process_is_no_hindrance)
{
    write_secret(MIB);
    peer reader = start_process(hold_snapshot, true);
    hear(reader);
    delete_session("secret");
    kvk_snapshot *later = begin_snapshot(store);
    kill_process(reader);
    assert_ok(holes_give_back(store, SIZE_MAX));
    assert_that(!file_has_secret(), "deleted rows are still in the file");
    kvk_snapshot_end(later);
}
END_TEST

START_TEST(gc_erases_all_beside_a_snapshot_from_after_the_deletion)
{
    write_secret(MIB);
    delete_session("secret");
    kvk_snapshot *later = begin_snapshot(store);
    assert_ok(kvk_gc(store, NULL, NULL));
    assert_that(!file_has_secret(), "deleted rows are still in the file");
    kvk_snapshot_end(later);
}
END_TEST

static atomic_bool *stop;

static void keep_busy(peer parent, int64_t writes)
{
    reopen_store();
    tell(parent, 0);
    while (!atomic_load(stop)) {
        if (writes)
            grow_under("busy", wide_layout(), 9, 20, KVK_UNSET);
        else
            assert_intact("busy");
    }
}

START_TEST(short_snapshots_and_steady_commits_neither_stop_it_nor_suffer)
{
    stop = mmap(NULL, sizeof *stop, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    grow("busy", wide_layout(), 1);
    peer others[3];
    for (size_t i = 0; i < COUNT(others); i++)
        hear(others[i] = start_process(keep_busy, i == 0));
    for (int round = 0; round < 30; round++) {
        write_secret(MIB);
        delete_session("secret");
        assert_ok(holes_give_back(store, SIZE_MAX));
        assert_that(!file_has_secret(), "deleted rows are still in the file");
    }
    atomic_store(stop, true);
    for (size_t i = 0; i < COUNT(others); i++)
        finish(others[i]);
}
END_TEST

START_TEST(a_list_of_free_pages_that_makes_no_sense_is_not_followed)
{
    grow_bytes("kept", MIB);
    write_secret(MIB);
    delete_session("secret");
    txn in;
    MDB_cursor *cursor = NULL;
    MDB_val name = {0};
    MDB_val list = {0};
    size_t size = (size_t)file_size(DATA_PATH);
    uint8_t *contents = allocate(size);
    assert_equal(pread(store->env->file, contents, size, 0), size);
    assert_ok(txn_begin_read(store, &in));
    assert_equal(mdb_cursor_open(in.lmdb, 0, &cursor), 0);
    assert_equal(mdb_cursor_get(cursor, &name, &list, MDB_LAST), 0);
    const uint8_t *found = memmem(contents, size, list.mv_data, list.mv_size);
    off_t lowest = found - contents + (off_t)(list.mv_size - sizeof(size_t));
    mdb_cursor_close(cursor);
    txn_end_read(&in);
    assert_equal(pwrite(store->env->file, &(size_t){1}, sizeof(size_t), lowest), sizeof(size_t));
    assert_fails(holes_give_back(store, SIZE_MAX), KVK_DAMAGED, STORE_PATH);
    assert_intact("kept");
    free(contents);
    close_store();
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("holes");
    TCase *tests = add_store_case(suite, "holes");
    tcase_add_test(tests, what_the_latest_commit_freed_is_erased_and_given_back);
    tcase_add_test(tests, without_holes_it_is_overwritten_once);
    tcase_add_test(tests, holes_are_not_made_twice);
    tcase_add_test(tests, a_failed_punch_is_reported);
    tcase_add_test(tests, pages_that_a_failed_commit_left_past_the_end_go_too);
    tcase_add_loop_test(tests, a_snapshot_keeps_its_rows_and_is_named, 0, 2);
    tcase_add_test(tests, gc_erases_all_beside_a_snapshot_from_after_the_deletion);
    tcase_add_test(tests, a_snapshot_from_after_the_deletion_or_of_a_dead_process_is_no_hindrance);
    tcase_add_test(tests, short_snapshots_and_steady_commits_neither_stop_it_nor_suffer);
    tcase_add_test(tests, a_list_of_free_pages_that_makes_no_sense_is_not_followed);
    return suite;
}
