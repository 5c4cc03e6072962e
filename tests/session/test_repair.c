/* Repairing sessions, copying them, and salvaging them from a store that no longer opens. */
#include "session/talk.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define ROW_BYTES (100 * KIB)

static shape wide;
static char reported[1024];

static void collect(void *context, const char *session, const char *message)
{
    (void)context;
    size_t used = strlen(reported);
    (void)snprintf(reported + used, sizeof reported - used, "[%s] %s\n", session ? session : "",
                   message);
}

static kvk_status repair(const char *only)
{
    kvk_verify_options options = kvk_verify_options_init();
    options.problem = collect;
    options.sessions = only ? &only : NULL;
    options.session_count = only != NULL;
    reported[0] = '\0';
    return kvk_repair(store, &options);
}

/* Flips a bit in every copy of these bytes. */
static void damage(const void *bytes, size_t count)
{
    size_t size = 0;
    uint8_t *image = read_file(DATA_PATH, &size);
    int found = 0;
    for (uint8_t *at = image; (at = memmem(at, size - (size_t)(at - image), bytes, count));
         at++, found++)
        flip_bit(DATA_PATH, at - image);
    ck_assert_int_gt(found, 0);
    free(image);
}

static void damage_row(int64_t position)
{
    uint8_t *row = allocate(ROW_BYTES);
    pattern_row(0, &wide.layers[0], 0, position, row);
    damage(row, 64);
    free(row);
}

static const struct {
    int64_t window, sinks, damaged;
    const char *left, *message;
} losses[] = {
    {KVK_NO_WINDOW, 0, 6, "0-5", "[chat] rewound from 9 to 6, losing positions 6-8\n"},
    {KVK_NO_WINDOW, 0, 0, "", "[chat] rewound from 9 to 0, losing positions 0-8\n"},
    {4, 2, 7, "0-1 5-6", "[chat] rewound from 9 to 7, losing positions 7-8\n"},
    {4, 2, 5, "0-1", "[chat] rewound from 9 to 2, losing positions 5-8\n"},
};

START_TEST(session_goes_back_to_its_newest_sound_position)
{
    grow_under("chat", shape_add_bytes(&wide, ROW_BYTES), 9, losses[_i].window, losses[_i].sinks);
    int64_t revision = grow("other", &plain_layout, 5).revision;
    damage_row(losses[_i].damaged);
    assert_ok(repair(NULL));
    ck_assert_str_eq(reported, losses[_i].message);
    assert_holds(store, "chat", 0, losses[_i].left);
    assert_equal(describe(store, "other").revision, revision);
    grow("chat", &wide.layout, 2);
    assert_intact("chat");
}
END_TEST

static const struct {
    int64_t state, position;
    const char *checkpoints;
} damaged_states[] = {{30, 20, "10 20"}, {20, 30, "10"}};

START_TEST(damaged_state_costs_only_what_depends_on_it)
{
    talk *chat = talk_new("chat", &hybrid_layout, 0);
    talk_save(chat, 10, KVK_CHECKPOINT);
    talk_save(chat, 20, KVK_CHECKPOINT);
    talk_save(chat, 30, 0);
    uint8_t bytes[32];
    pattern_state(0, 1, damaged_states[_i].state, (kvk_range){0, sizeof bytes}, bytes);
    damage(bytes, sizeof bytes);
    assert_ok(repair(NULL));
    assert_checkpoints("chat", damaged_states[_i].checkpoints);
    assert_equal(describe(store, "chat").position, damaged_states[_i].position);
    assert_equal(talk_match(talk_new(NULL, NULL, 40)), damaged_states[_i].position);
}
END_TEST

START_TEST(all_that_share_a_damaged_row_go_back_to_a_checkpoint)
{
    shape_add_bytes(&wide, ROW_BYTES);
    shape_add_bytes(&wide, 64);
    shape_slide(&wide, 2, 0);
    talk *chat = talk_new("chat", &wide.layout, 0);
    talk_save(chat, 4, KVK_CHECKPOINT);
    talk_save(chat, 8, KVK_CHECKPOINT);
    talk_save(chat, 12, 0);
    assert_ok(kvk_fork(store, "chat", "fork", 8, NULL, NULL));
    damage_row(6);
    assert_ok(repair(NULL));
    assert_holds(store, "chat", 1, "2-3");
    assert_holds(store, "fork", 1, "2-3");
    assert_checkpoints("chat", "4");
    assert_intact("fork");
    assert_equal(talk_match(talk_new(NULL, NULL, 40)), 4);
}
END_TEST

START_TEST(sound_store_is_left_as_it_is)
{
    grow("chat", &sliding_layout, 30);
    remember_store();
    assert_ok(repair(NULL));
    assert_store_unchanged();
    ck_assert_str_eq(reported, "");
}
END_TEST

START_TEST(only_the_named_session_is_repaired)
{
    grow("a", shape_add_bytes(&wide, ROW_BYTES), 5);
    grow("b", &wide.layout, 5);
    damage_row(3);
    assert_ok(repair("b"));
    assert_equal(describe(store, "a").position, 5);
    assert_equal(describe(store, "b").position, 3);
    assert_ok(repair(NULL));
}
END_TEST

START_TEST(damaged_metadata_costs_only_its_key)
{
    kvk_update update = next_tokens("chat", &plain_layout, 5);
    update.metadata = (kvk_field[]){{"a", "the first value"}, {"b", "the second value"}};
    update.metadata_count = 2;
    apply(&update);
    damage("first value", 11);
    assert_ok(repair(NULL));
    ck_assert_str_eq(reported, "[chat] lost 1 of its 2 metadata keys\n");
    assert_equal(describe(store, "chat").position, 5);
}
END_TEST

START_TEST(damaged_name_hides_no_other_session)
{
    grow("a name to damage", &plain_layout, 5);
    grow("z", &plain_layout, 5);
    damage("to damage", 9);
    kvk_snapshot *snapshot = begin_snapshot(store);
    const char *const *names = NULL;
    size_t count = 0;
    assert_ok(kvk_list(snapshot, &names, &count));
    assert_that(count == 2 && strcmp(names[1], "z") == 0, "the sound session is not listed");
    kvk_snapshot_end(snapshot);
    assert_ok(repair(NULL));
    ck_assert_ptr_nonnull(strstr(reported, "deleted 1 of the sessions"));
    assert_intact("z");
}
END_TEST

START_TEST(copy_holds_the_same_and_refuses_damage)
{
    kvk_update update =
        planned((batch_plan){"chat", &hybrid_layout, .tokens = 30, .state_position = 28})->update;
    update.window = 8;
    update.sinks = 2;
    apply(&update);
    grow("bad", shape_add_bytes(&wide, ROW_BYTES), 3);
    damage_row(1);
    kvk_read_options unchecked = kvk_read_options_init();
    unchecked.skip_checksums = true;
    kvk_snapshot *snapshot = NULL;
    assert_ok(kvk_snapshot_begin(store, &unchecked, &snapshot));
    assert_ok(kvk_copy(find_session(snapshot, "chat"), store, "copy", NULL));
    assert_fails(kvk_copy(find_session(snapshot, "chat"), store, "copy", NULL), KVK_CONFLICT,
                 "exists");
    assert_fails(kvk_copy(find_session(snapshot, "bad"), store, "worse", NULL), KVK_DAMAGED,
                 "position 1");
    kvk_snapshot_end(snapshot);
    kvk_session original = describe(store, "chat");
    kvk_session copy = describe(store, "copy");
    assert_bytes(&copy.history, &original.history, sizeof copy.history);
    assert_equal(copy.state_position, 28);
    assert_equal(copy.sinks, 2);
    assert_intact("copy");
    assert_ok(repair(NULL));
}
END_TEST

START_TEST(sessions_are_salvaged_from_a_truncated_store)
{
    grow("chat", &plain_layout, 20);
    grow("last", shape_add_bytes(&wide, ROW_BYTES), 1);
    /* These move the trees into the pages that were freed at the start of the file. */
    for (int i = 0; i < 6; i++)
        grow("chat", &plain_layout, 1);
    grow("last", &wide.layout, 1);
    close_store();
    ck_assert_int_eq(truncate(DATA_PATH, file_size(DATA_PATH) - 8 * KIB), 0);
    kvk_open_options options = kvk_open_options_init();
    kvk_store *old = NULL;
    assert_fails(kvk_open(STORE_PATH, &options, &old), KVK_DAMAGED, "truncated");
    options.access = KVK_SALVAGE;
    assert_ok(kvk_open(STORE_PATH, &options, &old));
    assert_fails(kvk_repair(old, NULL), KVK_READ_ONLY, "read-only");
    store = open_store("new");
    kvk_snapshot *snapshot = begin_snapshot(old);
    const char *const *names = NULL;
    size_t count = 0;
    assert_ok(kvk_list(snapshot, &names, &count));
    assert_that(count == 2 && strcmp(names[0], "chat") == 0, "the names were not found");
    assert_ok(kvk_copy(find_session(snapshot, "chat"), store, "chat", NULL));
    kvk_snapshot_end(snapshot);
    kvk_close(old);
    assert_holds(store, "chat", 0, "0-25");
    assert_intact("chat");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("repair");
    TCase *tests = add_store_case(suite, "repair");
    tcase_add_loop_test(tests, session_goes_back_to_its_newest_sound_position, 0, COUNT(losses));
    tcase_add_loop_test(tests, damaged_state_costs_only_what_depends_on_it, 0,
                        COUNT(damaged_states));
    tcase_add_test(tests, all_that_share_a_damaged_row_go_back_to_a_checkpoint);
    tcase_add_test(tests, sound_store_is_left_as_it_is);
    tcase_add_test(tests, only_the_named_session_is_repaired);
    tcase_add_test(tests, damaged_metadata_costs_only_its_key);
    tcase_add_test(tests, damaged_name_hides_no_other_session);
    tcase_add_test(tests, copy_holds_the_same_and_refuses_damage);
    tcase_add_test(tests, sessions_are_salvaged_from_a_truncated_store);
    return suite;
}
