/* Compacting a store, and backing it up. */
#include "session/talk.h"

#include <stdlib.h>
#include <sys/stat.h>

static shape wide;

static void compact(void)
{
    close_store();
    assert_ok(kvk_compact(STORE_PATH, NULL, NULL));
    reopen_store();
}

static void populate(void)
{
    talk *chat = talk_new("chat", &hybrid_layout, 0);
    talk_save(chat, 20, KVK_CHECKPOINT | KVK_PIN);
    talk_save(chat, 60, 0);
    grow("wide", shape_add_bytes(&wide, 8 * KIB), 256);
    for (int i = 0; i < 10; i++)
        grow("wide", &wide.layout, 1);
    assert_ok(kvk_fork(store, "wide", "fork", 260, NULL, NULL));
    assert_ok(kvk_trim(store, "wide", 100, 4, NULL));
    assert_ok(kvk_set_budget(store, 100 * MIB));
}

static void assert_populated(void)
{
    assert_sessions("chat fork wide");
    assert_holds(store, "wide", 0, "0-3 166-265");
    assert_intact("wide");
    assert_intact("fork");
    assert_checkpoints("chat", "20");
    assert_equal(talk_match(talk_new(NULL, NULL, 59)), 20);
    assert_equal(talk_match(talk_new(NULL, NULL, 60)), 60);
    assert_equal(describe(store, "chat").pinned, true);
    assert_equal(usage_of(store).budget, 100 * MIB);
    ck_assert_uint_lt(usage_of(store).live_bytes, 280 * (8 * KIB));
}

START_TEST(space_goes_back_and_all_else_stays)
{
    populate();
    kvk_session before = describe(store, "wide");
    int64_t newest = grow("large", &wide.layout, 2000).revision;
    assert_ok(kvk_delete(store, (const char *[]){"large"}, 1));
    ck_assert_int_gt(file_size(DATA_PATH), 16 * MIB);
    ck_assert_int_eq(chmod(DATA_PATH, 0640), 0);
    size_t entries = entry_count(STORE_PATH);
    compact();
    ck_assert_int_lt(file_size(DATA_PATH), 3 * MIB);
    assert_equal(file_mode(DATA_PATH), 0640);
    assert_equal(entry_count(STORE_PATH), entries);
    assert_populated();
    kvk_session after = describe(store, "wide");
    assert_equal(after.revision, before.revision);
    assert_equal(after.epoch, before.epoch);
    assert_equal(after.used_ms, before.used_ms);
    ck_assert_int_gt(grow("wide", &wide.layout, 1).revision, newest);
    assert_ok(kvk_delete(store, (const char *[]){"fork"}, 1));
    assert_intact("wide");
}
END_TEST

START_TEST(base_outlives_a_compaction)
{
    talk *chat = talk_new(NULL, &sliding_layout, 0);
    talk_save(chat, 30, 0);
    compact();
    talk_save(chat, 40, 0);
    assert_equal(usage_of(store).sessions, 1);
    assert_intact(chat->base.session);
}
END_TEST

static bool in_file(const void *bytes, size_t count)
{
    size_t size = 0;
    void *image = read_file(DATA_PATH, &size);
    bool found = memmem(image, size, bytes, count) != NULL;
    free(image);
    return found;
}

static bool row_in_file(uint32_t salt, size_t layer, int64_t position)
{
    uint8_t row[16];
    pattern_row(salt, &sliding_layout.layers[layer], 0, position, row);
    return in_file(row, sizeof row);
}

START_TEST(deleted_evicted_and_rewound_data_leave_the_file)
{
    talk_save(talk_part(talk_new("a secret name", &sliding_layout, 0), 0, 1), 10, 0);
    talk *chat = talk_new("chat", &sliding_layout, 0);
    talk_save(chat, 20, KVK_CHECKPOINT);
    talk_save(chat, 30, KVK_CHECKPOINT);
    talk_save(chat, 40, 0);
    ck_assert(row_in_file(1, 0, 5) && row_in_file(0, 1, 16) && row_in_file(0, 0, 35));
    assert_ok(kvk_delete(store, (const char *[]){"a secret name"}, 1));
    assert_ok(kvk_rewind(store, "chat", 30, NULL));
    assert_ok(kvk_trim(store, "chat", 12, 2, NULL));
    compact();
    ck_assert(!in_file("secret", 6) && !row_in_file(1, 0, 5));
    for (int64_t position = 0; position < 40; position++) {
        set_context("position %d", (int)position);
        bool kept = position < 2 || (position >= 18 && position < 30);
        assert_equal(row_in_file(0, 0, position), kept);
        assert_equal(row_in_file(0, 1, position), kept && (position < 20 || position >= 24));
        assert_that(kept || !in_file(&chat->ids[position], sizeof *chat->ids), "its id lingers");
    }
    assert_ok(kvk_rewind(store, "chat", 20, NULL));
    assert_intact("chat");
}
END_TEST

START_TEST(compaction_refuses_a_store_that_is_open)
{
    populate();
    assert_refused(kvk_compact(STORE_PATH, NULL, NULL), KVK_BUSY, "open");
    grow("fork", &wide.layout, 1);
    assert_fails(kvk_compact("missing", NULL, NULL), KVK_NOT_FOUND, "missing");
    ck_assert(!exists("missing"));
}
END_TEST

static bool count_down(void *left, uint64_t done, uint64_t total)
{
    assert_that(done <= total, "more is done than there is");
    return (*(int *)left)-- > 0;
}

START_TEST(cancelling_at_any_point_leaves_nothing_behind)
{
    populate();
    remember_store();
    size_t entries = entry_count(STORE_PATH);
    int allowed = 0;
    for (;; allowed++) {
        int left = allowed;
        const kvk_progress progress = {count_down, &left};
        if (!_i)
            close_store();
        kvk_status status =
            _i ? kvk_backup(store, "copy", &progress) : kvk_compact(STORE_PATH, NULL, &progress);
        reopen_store();
        if (status == KVK_OK)
            break;
        assert_equal(status, KVK_CANCELLED);
        assert_equal(entry_count(STORE_PATH), entries);
        ck_assert(!exists("copy"));
        assert_store_unchanged();
    }
    ck_assert_int_gt(allowed, 2);
}
END_TEST

static bool write_meanwhile(void *context, uint64_t done, uint64_t total)
{
    (void)context, (void)done, (void)total;
    grow_under("wide", &wide.layout, 50, 10, KVK_UNSET);
    grow("later", &plain_layout, 1);
    return true;
}

START_TEST(backup_under_a_writer_is_one_committed_state)
{
    populate();
    ck_assert_int_eq(chmod(DATA_PATH, 0640), 0);
    assert_ok(kvk_backup(store, "copy", &(kvk_progress){write_meanwhile, NULL}));
    ck_assert_int_gt(describe(store, "later").position, 2);
    assert_equal(file_mode("copy/data.mdb"), 0640);
    ck_assert_int_ne(kvk_backup(store, "copy", NULL), KVK_OK);
    ck_assert_int_ne(kvk_backup(store, STORE_PATH, NULL), KVK_OK);
    assert_sound(store);
    close_store();
    store = open_store("copy");
    assert_populated();
}
END_TEST

START_TEST(damage_is_never_given_a_fresh_checksum)
{
    grow("chat", &plain_layout, 10);
    close_store();
    uint8_t row[16];
    pattern_row(0, &plain_layout.layers[0], 0, 5, row);
    size_t size = 0;
    uint8_t *image = read_file(DATA_PATH, &size);
    const uint8_t *found = memmem(image, size, row, sizeof row);
    ck_assert_ptr_nonnull(found);
    flip_bit(DATA_PATH, found - image);
    free(image);
    assert_fails(kvk_compact(STORE_PATH, NULL, NULL), KVK_DAMAGED, "\"chat\"", "repair");
    reopen_store();
    assert_fails(kvk_backup(store, "copy", NULL), KVK_DAMAGED, "\"chat\"");
    ck_assert(!exists("copy"));
    assert_ok(kvk_repair(store, NULL));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("compact");
    TCase *tests = add_store_case(suite, "compact");
    tcase_add_test(tests, space_goes_back_and_all_else_stays);
    tcase_add_test(tests, base_outlives_a_compaction);
    tcase_add_test(tests, deleted_evicted_and_rewound_data_leave_the_file);
    tcase_add_test(tests, compaction_refuses_a_store_that_is_open);
    tcase_add_loop_test(tests, cancelling_at_any_point_leaves_nothing_behind, 0, 2);
    tcase_add_test(tests, backup_under_a_writer_is_one_committed_state);
    tcase_add_test(tests, damage_is_never_given_a_fresh_checksum);
    return suite;
}
