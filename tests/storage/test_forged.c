/* Records whose checksums are right, but which kvkeep would never write. */
#include "support/stores.h"
#include "support/suite.h"

#include "storage/blocks/block.h"
#include "storage/index/catalog.h"
#include "storage/index/header.h"

static kvk_store *handle;

static kvk_status append(void)
{
    const double number = 1;
    return kvk_append_vector(handle, "chat", &number, 1, &number, 1, KVK_NO_WINDOW, NULL);
}

static void open_with_chat(void)
{
    handle = open_store("store");
    assert_ok(append());
}

static void close_handle(void)
{
    kvk_close(handle);
}

/* The first two are a used id in too few bytes, which deleting its owner would never find. */
static kvk_status put_misshapen_key(txn *in, void *which)
{
    uint64_t id = 0;
    index_entry tail;
    TRY(name_find(in, "chat", &id));
    TRY(entry_find(in, id, LANE_FIRST_LAYERS, 0, &tail));
    key names[] = {key_empty(TABLE_DATA), key_kind(KIND_METADATA), key_id(KIND_BLOCK, tail.block)};
    key_add_number(&names[0], tail.block, 2);
    key_add_number(&names[1], id, 2);
    key_add_number(&names[2], 0, 1);
    return table_put_sealed(in, &names[*(int *)which], &id, sizeof id);
}

START_TEST(key_of_the_wrong_length_belongs_to_nobody)
{
    assert_ok(txn_write(handle, put_misshapen_key, &_i));
    assert_fails(kvk_verify(handle, NULL), KVK_DAMAGED, "belong to no session");
    assert_ok(kvk_repair(handle, NULL));
    assert_ok(kvk_delete(handle, (const char *[]){"chat"}, 1));
    assert_equal(usage_of(handle).live_bytes, 0);
}
END_TEST

static kvk_status exhaust_revisions(txn *in, void *context)
{
    (void)context;
    in->totals.revision = INT64_MAX;
    in->changed = true;
    return KVK_OK;
}

START_TEST(counter_of_revisions_cannot_overflow)
{
    assert_ok(txn_write(handle, exhaust_revisions, NULL));
    assert_fails(append(), KVK_DAMAGED, "main record");
}
END_TEST

static kvk_status put_last_revision(txn *in, void *context)
{
    (void)context;
    stored_session chat = {0};
    TRY(name_find(in, "chat", &chat.id));
    TRY(header_load(in, &chat));
    chat.header.revision = INT64_MAX;
    return header_put(in, &chat);
}

START_TEST(repair_does_not_adopt_an_impossible_revision)
{
    assert_ok(txn_write(handle, put_last_revision, NULL));
    assert_ok(kvk_repair(handle, NULL));
    assert_ok(append());
    assert_equal(describe(handle, "chat").revision, 2);
}
END_TEST

static kvk_status inflate_sessions(txn *in, void *context)
{
    (void)context;
    in->totals.sessions = in->totals.live_bytes = UINT64_C(1) << 50U;
    in->changed = true;
    return KVK_OK;
}

START_TEST(impossible_count_of_sessions_is_damage_and_not_an_allocation)
{
    const char *const *names = NULL;
    size_t count = 0;
    assert_ok(txn_write(handle, inflate_sessions, NULL));
    kvk_snapshot *snapshot = begin_snapshot(handle);
    assert_fails(kvk_list(snapshot, &names, &count), KVK_DAMAGED, "count of sessions");
    kvk_snapshot_end(snapshot);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("forged");
    TCase *tests = add_case(suite, "forged");
    tcase_add_checked_fixture(tests, open_with_chat, close_handle);
    tcase_add_loop_test(tests, key_of_the_wrong_length_belongs_to_nobody, 0, 3);
    tcase_add_test(tests, counter_of_revisions_cannot_overflow);
    tcase_add_test(tests, repair_does_not_adopt_an_impossible_revision);
    tcase_add_test(tests, impossible_count_of_sessions_is_damage_and_not_an_allocation);
    return suite;
}
