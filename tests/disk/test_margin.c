/* A store leaves a margin of its disk free, and can be made smaller even when none is. */
#include "space.h"

#include "storage/env/pages.h"
#include "system/confine.h"
#include "system/intercept.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>

static int64_t least_available = INT64_MAX;
static int looks;

static verdict count_looks(system_call call)
{
    looks += call == CALL_DISK_SIZE;
    return (verdict){0};
}

static verdict watch(system_call call)
{
    if (call == CALL_META_WRITE && disk_available() < least_available)
        least_available = disk_available();
    return (verdict){0};
}

static int64_t margin(void)
{
    return (int64_t)usage_of(store).margin;
}

static kvk_status try_bytes(const char *name, int64_t bytes)
{
    kvk_update update = next_tokens(name, wide_layout(), bytes / TOKEN_BYTES);
    return kvk_append(store, &update, NULL);
}

/* Returns how many sessions fit. */
static int fill_store(int64_t each)
{
    int count = 0;
    while (try_bytes(numbered(count), each) == KVK_OK)
        count++;
    return count;
}

static void save_unnamed(uint32_t salt, int64_t bytes)
{
    batch *rows =
        planned((batch_plan){NULL, wide_layout(), .tokens = bytes / TOKEN_BYTES, .salt = salt});
    kvk_prompt prompt = kvk_prompt_init(&(kvk_model){.name = "m"}, rows->ids, rows->update.tokens);
    prompt.layout = wide_layout();
    rows->update.layout = NULL;
    rows->update.ids = NULL;
    assert_ok(kvk_save(store, &prompt, &(kvk_base){0}, &rows->update, NULL));
}

START_TEST(the_margin_is_a_twentieth_of_a_small_disk_unless_it_is_set)
{
    struct statvfs disk;
    assert_call(statvfs(".", &disk) == 0);
    assert_equal(margin(), disk.f_blocks * disk.f_frsize / 20);
    assert_ok(kvk_set_margin(store, 3 * MIB));
    assert_equal(margin(), 3 * MIB);
}
END_TEST

START_TEST(named_sessions_stop_at_the_margin_and_the_way_out_works)
{
    assert_ok(kvk_set_margin(store, 4 * MIB));
    intercept(watch);
    int count = fill_store(_i ? MIB : 64 * KIB);
    assert_refused(try_bytes("more", MIB), KVK_NO_SPACE, "margin of 4194304 bytes", "--margin");
    ck_assert_int_ge(least_available, 4 * MIB);
    ck_assert_int_le(disk_available(), 6 * MIB + MIB / 4);
    assert_equal(usage_of(store).sessions, count);
    assert_ok(kvk_set_margin(store, MIB));
    grow_bytes("more", MIB);
}
END_TEST

START_TEST(unnamed_sessions_make_way_for_ever)
{
    grow_bytes("named", MIB);
    intercept(watch);
    for (uint32_t i = 1; i <= 40; i++)
        save_unnamed(i, _i ? 2 * MIB * (i % 5) + MIB : 512 * KIB);
    ck_assert_int_ge(least_available, margin());
    assert_intact("named");
}
END_TEST

static bool take_room(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    (void)total;
    if (done == 0)
        fill_disk_except(7 * MIB);
    return true;
}

START_TEST(a_staged_append_stops_at_the_margin_when_others_take_the_room)
{
    assert_ok(kvk_set_margin(store, 2 * MIB));
    kvk_update update = next_tokens("large", wide_layout(), 10 * MIB / TOKEN_BYTES);
    update.progress.report = take_room;
    intercept(watch);
    assert_fails(kvk_append(store, &update, NULL), KVK_NO_SPACE, "margin");
    ck_assert_int_ge(least_available, 2 * MIB);
}
END_TEST

START_TEST(free_pages_count_as_room)
{
    fill_store(MIB);
    for (int i = 0; i < 10; i += 2)
        delete_session(numbered(i));
    grow_bytes("new", 4 * MIB);
    ck_assert_int_ge(disk_available(), margin());
}
END_TEST

START_TEST(a_change_that_does_not_grow_the_store_passes_inside_the_margin)
{
    for (int i = 0; i < 4; i++)
        grow_under("chat", wide_layout(), 8, 8, KVK_UNSET);
    fill_disk_except(margin() / 2);
    assert_fails(try_bytes("new", 64 * KIB), KVK_NO_SPACE, "margin");
    for (int i = 0; i < 50; i++)
        grow_under("chat", wide_layout(), 8, 8, KVK_UNSET);
}
END_TEST

START_TEST(a_forgotten_snapshot_does_not_eat_the_margin)
{
    kvk_snapshot *forgotten = begin_snapshot(store);
    kvk_status status = KVK_OK;
    while (status == KVK_OK) {
        kvk_update update = next_tokens("chat", wide_layout(), 8);
        update.window = 8;
        status = kvk_append(store, &update, NULL);
    }
    assert_fails(status, KVK_NO_SPACE, "snapshot of this process", "margin");
    ck_assert_int_ge(disk_available(), margin());
    kvk_snapshot_end(forgotten);
}
END_TEST

/* Each round takes all that the one before gave back. */
START_TEST(deleting_trimming_and_gc_work_again_and_again_on_a_full_disk)
{
    assert_ok(kvk_set_margin(store, _i ? 0 : KVK_UNSET));
    grow_bytes("long", 4 * MIB);
    for (int i = 0; i < 40; i++)
        grow(numbered(i), &plain_layout, 1);
    for (int i = 0; i < 40; i++) {
        fill_disk_except(0);
        reopen_store();
        delete_session(numbered(i));
        fill_disk_except(0);
        assert_ok(kvk_trim(store, "long", 250 - i, 2, NULL));
        fill_disk_except(0);
        assert_ok(kvk_gc(store, NULL, NULL));
    }
    fill_disk_except(0);
    assert_that(try_bytes("long", 256 * KIB) == KVK_NO_SPACE, "an append took the reserve");
    kvk_gc_options options = kvk_gc_options_init();
    options.max_bytes = 0;
    assert_ok(kvk_gc(store, &options, NULL));
    ck_assert_int_ge(disk_available(), 3 * MIB);
}
END_TEST

START_TEST(thousands_of_sessions_go_at_once_from_a_full_disk)
{
    enum {
        SESSIONS = 4000
    };
    static char names[SESSIONS][12];
    const char *doomed[SESSIONS];
    for (int i = 0; i < SESSIONS; i++) {
        snprintf(names[i], sizeof *names, "%d", i);
        grow(doomed[i] = names[i], &plain_layout, 1);
    }
    assert_ok(kvk_gc(store, NULL, NULL));
    fill_disk_except(0);
    assert_ok(kvk_delete(store, doomed, SESSIONS));
    ck_assert_int_ge(disk_available(), MIB / 2);
}
END_TEST

/* Each is on pages of its own, and all of those are far more than the reserve. */
START_TEST(gc_drops_many_scattered_sessions_from_a_full_disk)
{
    for (int i = 0; i < 4000; i++) {
        kvk_update update = next_tokens(numbered(i), &plain_layout, 1);
        update.flags = i % 20 ? KVK_PIN : 0;
        apply(&update);
    }
    assert_ok(kvk_gc(store, NULL, NULL));
    fill_disk_except(0);
    kvk_gc_options options = kvk_gc_options_init();
    options.max_bytes = 0;
    assert_ok(kvk_gc(store, &options, NULL));
    assert_equal(usage_of(store).sessions, 3800);
}
END_TEST

START_TEST(compacting_gives_back_a_disk_that_was_full)
{
    int count = fill_store(256 * KIB);
    fill_disk_except(0);
    for (int i = 0; i < count; i++)
        delete_session(numbered(i));
    close_store();
    fill_disk_except(0);
    assert_ok(kvk_compact(STORE_PATH, NULL, NULL));
    ck_assert_int_ge(disk_available(), 10 * MIB);
    reopen_store();
}
END_TEST

/* LMDB's record of a table follows the table's name. */
START_TEST(a_damaged_count_of_pages_neither_evicts_nor_takes_the_disk)
{
    save_unnamed(1, MIB);
    close_store();
    size_t size = 0;
    uint8_t *file = read_file(DATA_PATH, &size);
    for (uint8_t *at = file; (at = memmem(at, size - (size_t)(at - file), "prefixes", 8)); at++)
        at[8 + offsetof(tree, leaves) + 3] ^= 1U;
    write_file(DATA_PATH, file, size);
    free(file);
    reopen_store();
    assert_ok(kvk_set_budget(store, 8 * MIB));
    grow_bytes("chat", MIB);
    assert_equal(usage_of(store).sessions, 2);
    ck_assert_int_ge(disk_available(), 10 * MIB);
    close_store();
    assert_that(remove_tree(STORE_PATH), "cannot remove the store");
    reopen_store();
}
END_TEST

START_TEST(steps_far_from_the_margin_do_not_look_at_the_disk)
{
    assert_call(chdir("..") == 0);
    unmount("disk");
    mount_privately("tmpfs", "disk", "tmpfs", 0, "size=8g");
    assert_call(chdir("disk") == 0);
    reopen_store();
    freeze_clock(true);
    grow("chat", &plain_layout, 1);
    intercept(count_looks);
    for (int i = 0; i < 1000; i++)
        grow("chat", &plain_layout, 1);
    assert_equal(looks, 0);
    freeze_clock(false);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("margin");
    TCase *tests = add_case(suite, "margin");
    tcase_add_checked_fixture(tests, enter_small_disk, leave_small_disk);
    tcase_add_test(tests, the_margin_is_a_twentieth_of_a_small_disk_unless_it_is_set);
    tcase_add_loop_test(tests, named_sessions_stop_at_the_margin_and_the_way_out_works, 0, 2);
    tcase_add_loop_test(tests, unnamed_sessions_make_way_for_ever, 0, 2);
    tcase_add_test(tests, a_staged_append_stops_at_the_margin_when_others_take_the_room);
    tcase_add_test(tests, free_pages_count_as_room);
    tcase_add_test(tests, a_change_that_does_not_grow_the_store_passes_inside_the_margin);
    tcase_add_test(tests, a_forgotten_snapshot_does_not_eat_the_margin);
    tcase_add_loop_test(tests, deleting_trimming_and_gc_work_again_and_again_on_a_full_disk, 0, 2);
    tcase_add_test(tests, thousands_of_sessions_go_at_once_from_a_full_disk);
    tcase_add_test(tests, gc_drops_many_scattered_sessions_from_a_full_disk);
    tcase_add_test(tests, compacting_gives_back_a_disk_that_was_full);
    tcase_add_test(tests, a_damaged_count_of_pages_neither_evicts_nor_takes_the_disk);
    tcase_add_test(tests, steps_far_from_the_margin_do_not_look_at_the_disk);
    return suite;
}
