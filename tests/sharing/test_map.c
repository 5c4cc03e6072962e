/* A map that has to grow, as it does under a limit on address space. */
#include "roles.h"

#include <lmdb.h>
#include <stdatomic.h>

#define PAST_THE_MAP (SMALL_MAP_ROOM / MIB * WIDE_TOKENS_PER_MIB + 1)

static atomic_bool spoil_next_resize;

int __real_mdb_env_set_mapsize(MDB_env *env, size_t size);
int __wrap_mdb_env_set_mapsize(MDB_env *env, size_t size);

/* LMDB gives up its old map before it finds that the system refuses the new one. */
int __wrap_mdb_env_set_mapsize(MDB_env *env, size_t size)
{
    bool spoiled = atomic_exchange(&spoil_next_resize, false);
    return __real_mdb_env_set_mapsize(env, spoiled ? SIZE_MAX / 4 + 1 : size);
}

static void add_tokens(peer parent, int64_t tokens)
{
    (void)parent;
    reopen_store();
    grow("large", wide_layout(), tokens);
}

START_TEST(store_works_and_grows_under_a_lasting_limit)
{
    reopen_with_small_map();
    int64_t small = map_bytes(store);
    batch *step = planned((batch_plan){"large", wide_layout(), .tokens = 4});
    limit_address_space(256 * MIB);
    for (int i = 0; i < 200; i++)
        apply(&step->update);
    assert_sound(store);
    ck_assert_int_gt(map_bytes(store), small);
    ck_assert_int_lt(map_bytes(store), 256 * MIB);
    reopen_store();
    assert_equal(describe(store, "large").position, 800);
    limit_address_space(NO_LIMIT);
}
END_TEST

START_TEST(reader_follows_a_writer_that_outgrew_its_map)
{
    reopen_with_small_map();
    finish(start_process(add_tokens, PAST_THE_MAP));
    ck_assert_int_lt(map_bytes(store), file_size(DATA_PATH));
    assert_intact("large");
}
END_TEST

START_TEST(store_beyond_the_limit_is_refused_until_that_is_raised)
{
    reopen_with_small_map();
    finish(start_process(add_tokens, 4 * PAST_THE_MAP));
    kvk_snapshot *snapshot = NULL;
    limit_address_space(SMALL_MAP_ROOM);
    assert_fails(kvk_snapshot_begin(store, NULL, &snapshot), KVK_NO_MEMORY, "ulimit -v");
    limit_address_space(NO_LIMIT);
    assert_intact("large");
    close_store();
    limit_address_space(SMALL_MAP_ROOM);
    assert_fails(reopen_as(KVK_INSPECT, 0), KVK_NO_MEMORY, "ulimit -v");
    limit_address_space(NO_LIMIT);
    reopen_store();
}
END_TEST

START_TEST(map_does_not_move_under_ones_own_snapshot)
{
    grow("chat", wide_layout(), 3);
    reopen_with_small_map();
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *chat = find_session(snapshot, "chat");
    kvk_update update = next_tokens("large", wide_layout(), PAST_THE_MAP);
    assert_refused(kvk_append(store, &update, NULL), KVK_BUSY, "grow", "snapshots");
    assert_ok(compare_views(chat, wide_layout()->layers, NULL));
    kvk_snapshot_end(snapshot);
    apply(&update);
    assert_intact("large");
}
END_TEST

START_TEST(handle_survives_a_resize_that_fails)
{
    grow("chat", &plain_layout, 3);
    reopen_with_small_map();
    kvk_update update = next_tokens("large", wide_layout(), PAST_THE_MAP);
    atomic_store(&spoil_next_resize, true);
    assert_refused(kvk_append(store, &update, NULL), KVK_NO_MEMORY, "grow");
    apply(&update);
    assert_intact("large");
}
END_TEST

START_TEST(reader_does_not_notice_an_early_resize_that_fails)
{
    reopen_with_small_map();
    finish(start_process(add_tokens, PAST_THE_MAP));
    atomic_store(&spoil_next_resize, true);
    assert_intact("large");
    ck_assert(!atomic_load(&spoil_next_resize));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("map");
    TCase *tests = add_store_case(suite, "map");
    tcase_add_test(tests, store_works_and_grows_under_a_lasting_limit);
    tcase_add_test(tests, reader_follows_a_writer_that_outgrew_its_map);
    tcase_add_test(tests, store_beyond_the_limit_is_refused_until_that_is_raised);
    tcase_add_test(tests, map_does_not_move_under_ones_own_snapshot);
    tcase_add_test(tests, handle_survives_a_resize_that_fails);
    tcase_add_test(tests, reader_does_not_notice_an_early_resize_that_fails);
    return suite;
}
