/* Damage costs a resume time and nothing else, and saving the tokens again heals it. */
#include "session/flips.h"
#include "session/talk.h"

#include <stdio.h>

static const struct {
    const kvk_layout *layout;
    const char *name;
} cases[] = {{&plain_layout, "chat"},   {&plain_layout, "new"},  {&plain_layout, NULL},
             {&sliding_layout, "chat"}, {&sliding_layout, NULL}, {&hybrid_layout, "chat"},
             {&hybrid_layout, "new"}};

static void damage_row(int64_t position)
{
    uint8_t row[16];
    pattern_row(0, &plain_layout.layers[1], 0, position, row);
    assert_that(flip_in_bytes(store, row, sizeof row), "the row is not in the store");
}

/* Saves as the header tells an engine to. */
static void save_up_to(talk *of, int64_t count, uint32_t flags)
{
    of->prompt.count = count;
    kvk_update update = talk_rest(of);
    update.flags = flags;
    kvk_status status = kvk_save(store, &of->prompt, &of->base, &update, NULL);
    if (status != KVK_BASE_GONE) {
        assert_ok(status);
        return;
    }
    of->base = (kvk_base){0};
    talk_save(of, count, flags);
}

static void store_two_chats(const kvk_layout *layout)
{
    talk *chat = talk_new("chat", layout, 0);
    talk_save(chat, 60, KVK_CHECKPOINT);
    talk_save(chat, 100, 0);
    talk *other = talk_part(talk_new("other", layout, 70), 60, 1);
    assert_equal(talk_resume(other), 60);
    talk_save(other, 110, 0);
}

START_TEST(any_damaged_record_costs_one_recomputation)
{
    int misses = 0;
    bool more = true;
    for (int number = 0; more; number++) {
        set_context("record %d", number);
        close_store();
        remove_tree(STORE_PATH);
        reopen_store();
        store_two_chats(cases[_i].layout);
        more = flip_in_record(store, number);

        talk *asked = talk_new(cases[_i].name, cases[_i].layout, 120);
        if (talk_resume(asked) < 100) {
            assert_equal(asked->reason, KVK_UNSOUND);
            ck_assert_ptr_nonnull(strstr(asked->why, "damaged"));
            misses++;
        }
        save_up_to(asked, 120, 0);
        assert_talk(asked->base.session, asked);
        talk *next = talk_new(NULL, cases[_i].layout, 130);
        assert_equal(talk_resume(next), 120);
        assert_equal(next->reason, KVK_NEW_TOKENS);
    }
    ck_assert_int_gt(misses, 5);
}
END_TEST

START_TEST(saving_over_a_damaged_row_leaves_a_sound_store)
{
    const char *name = _i % 2 ? "chat" : NULL;
    talk *chat = talk_new(name, &plain_layout, 0);
    talk_save(chat, 100, 0);
    damage_row(3);
    chat = talk_new(name, &plain_layout, 100);
    if (_i / 2 == 1) {
        assert_equal(talk_resume(chat), 0);
        ck_assert_ptr_nonnull(strstr(chat->why, "layer 1 at positions 0-"));
    } else if (_i / 2 == 2) {
        assert_equal(talk_match(chat), 0);
    }
    save_up_to(chat, 100, 0);
    assert_talk(chat->base.session, chat);
    assert_equal(usage_of(store).sessions, 1);
    assert_sound(store);
}
END_TEST

START_TEST(healed_session_keeps_its_metadata_and_its_pin)
{
    talk *chat = talk_new("chat", &plain_layout, 0);
    talk_save(chat, 100, KVK_PIN);
    kvk_update update = kvk_update_init("chat");
    update.metadata = &(kvk_field){"title", "kept"};
    update.metadata_count = 1;
    apply(&update);
    damage_row(99);
    save_up_to(chat, 101, 0);
    assert_sound(store);
    ck_assert(describe(store, "chat").pinned);
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_field *fields = NULL;
    size_t count = 0;
    assert_ok(kvk_read_metadata(find_session(snapshot, "chat"), &fields, &count));
    assert_equal(count, 1);
    kvk_snapshot_end(snapshot);
}
END_TEST

START_TEST(one_save_heals_a_prefix_that_many_share)
{
    enum {
        SHARERS = 3 * KVK_MAX_CANDIDATES
    };
    talk_save(talk_new("0", &plain_layout, 0), 100, 0);
    for (int i = 1; i < SHARERS; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "%d", i);
        talk_save(talk_part(talk_new(name, &plain_layout, 0), 100, (uint32_t)i), 200, 0);
    }
    damage_row(3);
    int64_t revision = describe(store, "1").revision;
    talk *first = talk_part(talk_new("first", &plain_layout, 120), 100, 1000);
    assert_equal(talk_resume(first), 0);
    talk_save(first, 120, 0);
    for (uint32_t salt = 1; salt < SHARERS; salt++) {
        talk *next = talk_part(talk_new(NULL, &plain_layout, 150), 100, salt);
        assert_equal(talk_resume(next), 100);
        assert_equal(next->reason, KVK_NEW_TOKENS);
    }
    assert_equal(usage_of(store).sessions, SHARERS + 1);
    assert_equal(describe(store, "1").revision, revision);
    assert_ok(kvk_repair(store, NULL));
    assert_sound(store);
}
END_TEST

typedef struct picky {
    const char *wanted;
    kvk_status refusal;
    char offers[256];
} picky;

static kvk_status pick(void *context, const kvk_session *candidate)
{
    picky *self = context;
    size_t used = strlen(self->offers);
    (void)snprintf(self->offers + used, sizeof self->offers - used, "%s:%d ", candidate->name,
                   (int)candidate->position);
    return strcmp(candidate->name, self->wanted) == 0
               ? KVK_OK
               : kvk_fail(self->refusal, "not %s", candidate->name);
}

static kvk_status restore(talk *of, picky *loader)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_reuse *reuse = NULL;
    kvk_status status = kvk_restore(snapshot, &of->prompt, &(kvk_loader){pick, loader}, &reuse);
    if (status == KVK_OK) {
        of->base = reuse->base;
        of->reason = reuse->reason;
        (void)snprintf(of->why, sizeof of->why, "%s", reuse->why);
    }
    kvk_snapshot_end(snapshot);
    return status;
}

static const struct {
    kvk_status refusal;
    kvk_reason reason;
    bool shares;
} refusals[] = {{KVK_DAMAGED, KVK_UNSOUND, false},
                {KVK_WRONG_MODEL, KVK_OTHER_MODEL, false},
                {KVK_UNSUPPORTED, KVK_OTHER_MODEL, true},
                {KVK_NOT_HELD, KVK_EVICTED, true}};

START_TEST(loader_is_offered_the_longest_first)
{
    static const int64_t agreed[] = {200, 97, 96, 95, 48, 1};
    static const char *const names[] = {"a", "b", "c", "d", "e", "f"};
    for (uint32_t i = 0; i < COUNT(names); i++)
        talk_save(talk_part(talk_new(names[i], &plain_layout, 0), agreed[i], i + 1), 300, 0);
    talk *asked = talk_new("asked", &plain_layout, 250);
    picky loader = {"none", refusals[_i].refusal, ""};
    assert_ok(restore(asked, &loader));
    ck_assert_str_eq(loader.offers, "a:200 b:97 c:96 d:95 e:48 f:1 ");
    assert_equal(asked->base.position, 0);
    assert_equal(asked->reason, refusals[_i].reason);
    ck_assert_str_eq(asked->why, "not a");
    talk_save(asked, 100, 0);
    talk_save(asked, 250, 0);
    assert_equal(shared_bytes_of("asked") > 0, refusals[_i].shares);

    loader = (picky){"d", refusals[_i].refusal, ""};
    assert_ok(restore(asked, &loader));
    ck_assert_str_eq(loader.offers, "asked:249 a:200 b:97 c:96 d:95 ");
    ck_assert_str_eq(asked->base.session, "d");
    assert_fails(restore(asked, &(picky){"none", KVK_NO_MEMORY, ""}), KVK_NO_MEMORY, "not asked");
}
END_TEST

START_TEST(loader_is_offered_other_sessions_checkpoints)
{
    store_two_chats(&hybrid_layout);
    picky loader = {"other", KVK_UNSUPPORTED, ""};
    assert_ok(restore(talk_new(NULL, &hybrid_layout, 120), &loader));
    ck_assert_str_eq(loader.offers, "chat:100 other:60 ");
}
END_TEST

START_TEST(saving_in_pieces_withdraws_damage_past_the_first)
{
    talk *first = talk_new(NULL, &plain_layout, 0);
    for (int64_t count = 500; count <= 5000; count += 500)
        talk_save(first, count, 0);
    damage_row(4999);
    talk *again = talk_new(NULL, &plain_layout, 5500);
    assert_ok(restore(again, &(picky){"none", KVK_DAMAGED, ""}));
    for (int64_t count = 500; count <= 5500; count += 500)
        save_up_to(again, count, 0);
    assert_equal(usage_of(store).sessions, 1);
    assert_sound(store);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("healing");
    TCase *tests = add_store_case(suite, "healing");
    tcase_add_loop_test(tests, any_damaged_record_costs_one_recomputation, 0, COUNT(cases));
    tcase_add_loop_test(tests, saving_over_a_damaged_row_leaves_a_sound_store, 0, 6);
    tcase_add_test(tests, saving_in_pieces_withdraws_damage_past_the_first);
    tcase_add_test(tests, healed_session_keeps_its_metadata_and_its_pin);
    tcase_add_test(tests, one_save_heals_a_prefix_that_many_share);
    tcase_add_loop_test(tests, loader_is_offered_the_longest_first, 0, COUNT(refusals));
    tcase_add_test(tests, loader_is_offered_other_sessions_checkpoints);
    return suite;
}
