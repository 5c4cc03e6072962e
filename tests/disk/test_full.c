/* A disk that is really full, and a limit on file size whose signal would end the process. */
#include "space.h"

#include "support/queueing.h"
#include "system/confine.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#define LOCK_PATH STORE_PATH "/lock.mdb"
#define READERS 1000

/* With no margin, writes really run out of space. */
static void enter_disk_without_margin(void)
{
    enter_small_disk();
    assert_call(signal(SIGXFSZ, SIG_DFL) != SIG_ERR);
    assert_ok(kvk_set_margin(store, 0));
    grow("chat", wide_layout(), 4);
}

enum {
    FULL_DISK,
    SIZE_LIMIT,
    SHORTAGES
};

static const char *const causes[] = {"free some space", "ulimit -f"};

/* A limit on file size counts the `used` bytes too. */
static void leave_room(int shortage, int64_t used, int64_t room)
{
    if (shortage == FULL_DISK)
        fill_disk_except(room);
    else
        limit_file_size(used + room);
}

static void make_room(int shortage)
{
    if (shortage == FULL_DISK)
        assert_call(remove("filler") == 0);
    else
        limit_file_size(NO_LIMIT);
}

/* With no room a write fails, and with some it falls short. The last two appends are staged. */
static const struct {
    int64_t room, bytes;
} appends[] = {
    {0, 128 * KIB}, {21 * KIB, 128 * KIB}, {MIB, 3 * MIB}, {0, 9 * MIB}, {5 * MIB, 9 * MIB}};

START_TEST(append_without_room_changes_nothing_and_works_once_there_is)
{
    int shortage = _i % SHORTAGES;
    int64_t bytes = appends[_i / SHORTAGES].bytes;
    kvk_update update = next_tokens("chat", wide_layout(), bytes / TOKEN_BYTES);
    int64_t revision = describe(store, "chat").revision;
    leave_room(shortage, file_size(DATA_PATH), appends[_i / SHORTAGES].room);
    for (int attempt = 0; attempt < 2; attempt++) {
        assert_fails(kvk_append(store, &update, NULL), KVK_NO_SPACE, STORE_PATH, causes[shortage]);
        assert_equal(describe(store, "chat").revision, revision);
        assert_intact("chat");
        assert_sound(store);
    }
    make_room(shortage);
    apply(&update);
    assert_intact("chat");
    ck_assert_uint_lt(usage_of(store).live_bytes, (uint64_t)bytes + MIB);
}
END_TEST

START_TEST(store_opens_and_is_read_without_room)
{
    close_store();
    leave_room(_i, 16 * KIB, 0);
    reopen_store();
    kvk_snapshot *snapshots[READERS];
    for (size_t i = 0; i < READERS; i++)
        snapshots[i] = begin_snapshot(store);
    for (size_t i = 0; i < READERS; i++)
        kvk_snapshot_end(snapshots[i]);
    assert_intact("chat");
    make_room(_i);
}
END_TEST

START_TEST(append_larger_than_the_disk_gives_its_room_back)
{
    kvk_update update = next_tokens("chat", wide_layout(), 17 * MIB / TOKEN_BYTES);
    assert_refused(kvk_append(store, &update, NULL), KVK_NO_SPACE, causes[FULL_DISK]);
    grow("chat", wide_layout(), 9 * MIB / TOKEN_BYTES);
    assert_intact("chat");
}
END_TEST

START_TEST(deleting_makes_room_on_a_disk_that_the_store_has_filled)
{
    fill_disk_except(2 * MIB);
    kvk_update update = next_tokens("large", wide_layout(), 4);
    kvk_status status = KVK_OK;
    while (status == KVK_OK)
        status = kvk_append(store, &update, NULL);
    assert_fails(status, KVK_NO_SPACE, causes[FULL_DISK]);
    assert_ok(kvk_delete(store, &update.session, 1));
    grow("chat", wide_layout(), MIB / TOKEN_BYTES);
    assert_intact("chat");
}
END_TEST

START_TEST(creation_without_room_leaves_nothing)
{
    close_store();
    int failures = 0;
    for (int64_t room = 0; !store; room += 4 * KIB) {
        leave_room(_i, 2 * KIB, room);
        kvk_status status = kvk_open("new", NULL, &store);
        make_room(_i);
        if (status != KVK_OK) {
            assert_fails(status, KVK_NO_SPACE, "new", causes[_i]);
            assert_that(!exists("new"), "a failed creation left its directory");
            failures++;
        }
    }
    ck_assert_int_gt(failures, 0);
    grow("chat", wide_layout(), 1);
}
END_TEST

/* LMDB maps lock.mdb, and a hole in that raises SIGBUS on a full disk. Copies can have holes. */
START_TEST(missing_or_hollow_lock_file_on_a_full_disk_stops_only_writers)
{
    close_store();
    int64_t size = file_size(LOCK_PATH);
    assert_call((_i == 0 ? remove(LOCK_PATH) : truncate(LOCK_PATH, 0)) == 0);
    assert_call(_i < 2 || truncate(LOCK_PATH, size) == 0);
    fill_disk_except(0);
    for (int attempt = 0; attempt < 2; attempt++)
        assert_fails(kvk_open(STORE_PATH, NULL, &store), KVK_NO_SPACE, causes[FULL_DISK]);
    kvk_open_options options = kvk_open_options_init();
    options.access = KVK_INSPECT;
    assert_ok(kvk_open(STORE_PATH, &options, &store));
    assert_intact("chat");
    make_room(FULL_DISK);
    reopen_store();
    grow("chat", wide_layout(), 1);
}
END_TEST

START_TEST(signal_mask_is_as_it_was)
{
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGXFSZ);
    assert_equal(pthread_sigmask(_i ? SIG_BLOCK : SIG_UNBLOCK, &mask, NULL), 0);
    kvk_update update = next_tokens("chat", wide_layout(), 8);
    limit_file_size(file_size(DATA_PATH));
    assert_refused(kvk_append(store, &update, NULL), KVK_NO_SPACE, causes[SIZE_LIMIT]);
    sigset_t after;
    assert_equal(pthread_sigmask(SIG_UNBLOCK, &mask, &after), 0);
    assert_equal(sigismember(&after, SIGXFSZ), _i);
    limit_file_size(NO_LIMIT);
}
END_TEST

START_TEST(background_writer_stops_at_what_does_not_fit)
{
    kvk_writer *writer = open_writer(8 * MIB, LONGEST_DELAY_MS);
    leave_room(_i, file_size(DATA_PATH), MIB);
    queue_each(writer, "chat", wide_layout(), 4, 200);
    assert_fails(kvk_writer_close(writer), KVK_NO_SPACE, causes[_i]);
    int64_t reached = position_of("chat");
    assert_that(reached > 4 && reached < 200, "it came to %d", (int)reached);
    assert_intact("chat");

    make_room(_i);
    writer = open_writer(MIB, 0);
    queue_each(writer, "chat", wide_layout(), reached, 200);
    assert_ok(kvk_writer_close(writer));
    assert_intact("chat");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("full");
    TCase *tests = add_case(suite, "full");
    tcase_add_checked_fixture(tests, enter_disk_without_margin, leave_small_disk);
    tcase_add_loop_test(tests, append_without_room_changes_nothing_and_works_once_there_is, 0,
                        SHORTAGES * COUNT(appends));
    tcase_add_loop_test(tests, store_opens_and_is_read_without_room, 0, SHORTAGES);
    tcase_add_test(tests, append_larger_than_the_disk_gives_its_room_back);
    tcase_add_test(tests, deleting_makes_room_on_a_disk_that_the_store_has_filled);
    tcase_add_loop_test(tests, creation_without_room_leaves_nothing, 0, SHORTAGES);
    tcase_add_loop_test(tests, missing_or_hollow_lock_file_on_a_full_disk_stops_only_writers, 0, 3);
    tcase_add_loop_test(tests, signal_mask_is_as_it_was, 0, 2);
    tcase_add_loop_test(tests, background_writer_stops_at_what_does_not_fit, 0, SHORTAGES);
    return suite;
}
