/* A session's deletion takes the unnamed sessions that its saves displaced. */
#include "session/lifetime.h"
#include "session/records.h"
#include "session/talk.h"
#include "storage/index/links.h"

#include <stdio.h>

enum {
    PROMPT = 60,
    ANSWERED = 70
};

typedef struct name {
    char text[KVK_MAX_NAME + 1];
} name;

static talk *answer(const char *session, uint32_t salt)
{
    return talk_part(talk_new(session, &plain_layout, ANSWERED), PROMPT, salt);
}

static void regenerate(const char *session, uint32_t first_salt, uint32_t times, uint32_t flags)
{
    for (uint32_t salt = first_salt; salt < first_salt + times; salt++) {
        talk *of = answer(session, salt);
        talk_resume(of);
        talk_save(of, ANSWERED, flags);
    }
}

static name holder_of(uint32_t salt)
{
    talk *of = answer(NULL, salt);
    name found;
    assert_equal(talk_resume(of), ANSWERED - 1);
    (void)snprintf(found.text, sizeof found.text, "%s", of->base.session);
    return found;
}

static void delete_one(const char *session)
{
    assert_ok(kvk_delete(store, &session, 1));
}

static void assert_empty(void)
{
    assert_sessions("");
    assert_equal(usage_of(store).live_bytes, 0);
}

START_TEST(all_that_it_displaced_goes_with_it)
{
    regenerate("chat", 1, 40, 0);
    regenerate("other", 101, 3, 0);
    assert_equal(usage_of(store).sessions, 43);
    delete_one("chat");
    assert_equal(usage_of(store).sessions, 3);
    assert_sound(store);
    delete_one("other");
    assert_empty();
}
END_TEST

static void rename_it(void)
{
    assert_ok(kvk_rename(store, "chat", "moved"));
    regenerate("moved", 11, 2, 0);
    assert_ok(kvk_rename(store, "moved", "chat"));
}

static void compact_it(void)
{
    close_store();
    assert_ok(kvk_compact(STORE_PATH, NULL, NULL));
    store = open_store(STORE_PATH);
}

static void use_a_backup(void)
{
    assert_ok(kvk_backup(store, "backup", NULL));
    close_store();
    store = open_store("backup");
}

static void replace_by_a_save(void)
{
    regenerate("chat", 11, 2, KVK_REPLACE);
}

static void replace_by_an_append(void)
{
    kvk_update update = planned((batch_plan){"chat", &hybrid_layout, .tokens = 3})->update;
    update.flags = KVK_REPLACE;
    apply(&update);
    assert_equal(usage_of(store).sessions, 5);
}

static void delete_some(void)
{
    delete_one(holder_of(2).text);
    delete_one(holder_of(4).text);
    assert_equal(usage_of(store).sessions, 3);
}

static void displace_from_a_displaced_one(void)
{
    name displaced = holder_of(2);
    regenerate(displaced.text, 11, 2, 0);
}

static void pin_and_unpin_one(void)
{
    set_flags(holder_of(2).text, KVK_PIN);
    set_flags(holder_of(2).text, KVK_UNPIN);
}

static void (*const events[])(void) = {rename_it,
                                       compact_it,
                                       use_a_backup,
                                       replace_by_a_save,
                                       replace_by_an_append,
                                       delete_some,
                                       displace_from_a_displaced_one,
                                       pin_and_unpin_one};

START_TEST(whatever_happened_in_between)
{
    regenerate("chat", 1, 5, 0);
    events[_i]();
    assert_sound(store);
    delete_one("chat");
    assert_empty();
}
END_TEST

START_TEST(one_that_was_pinned_or_renamed_stays)
{
    regenerate("chat", 1, 5, 0);
    name pinned = holder_of(2);
    set_flags(pinned.text, KVK_PIN);
    assert_ok(kvk_rename(store, holder_of(3).text, "mine"));
    delete_one("chat");
    assert_equal(usage_of(store).sessions, 2);
    assert_talk(pinned.text, answer(NULL, 2));
    assert_talk("mine", answer(NULL, 3));
}
END_TEST

START_TEST(a_fork_has_displaced_nothing)
{
    regenerate("chat", 1, 3, 0);
    assert_ok(kvk_fork(store, "chat", "fork", KVK_UNSET, NULL, NULL));
    delete_one("fork");
    assert_equal(usage_of(store).sessions, 3);
}
END_TEST

START_TEST(it_can_be_named_beside_what_it_displaced)
{
    regenerate("chat", 1, 2, 0);
    name displaced = holder_of(1);
    assert_ok(kvk_delete(store, (const char *[]){"chat", displaced.text}, 2));
    assert_empty();
}
END_TEST

START_TEST(a_stateless_conversation_that_continued_one_stays)
{
    regenerate("chat", 1, 2, 0);
    talk *stateless = answer(NULL, 1);
    stateless->prompt.count = 90;
    assert_equal(talk_resume(stateless), ANSWERED);
    talk_save(stateless, 90, 0);
    delete_one("chat");
    assert_sessions(stateless->base.session);
    assert_talk(stateless->base.session, stateless);
}
END_TEST

typedef struct watch {
    const char *spared;
    uint64_t sessions, bytes;
} watch;

static kvk_status note(void *context, const char *session, uint64_t bytes)
{
    watch *seen = context;
    assert_that((session[0] == '@') == (seen->sessions++ > 0), "\"%s\" is out of turn", session);
    seen->bytes += bytes;
    return KVK_OK;
}

static kvk_status delete_watching(txn *in, void *context)
{
    watch *seen = context;
    uint64_t spared = 0;
    TRY(name_find(in, seen->spared, &spared));
    return session_delete_with(in, "chat", &(deletion){note, seen, &spared, 1});
}

START_TEST(each_is_reported_and_one_can_be_spared)
{
    regenerate("chat", 1, 5, 0);
    name spared = holder_of(2);
    watch seen = {.spared = spared.text};
    uint64_t before = usage_of(store).live_bytes;
    assert_ok(txn_write(store, delete_watching, &seen));
    assert_sessions(spared.text);
    assert_equal(seen.sessions, 4);
    assert_equal(seen.bytes, before - usage_of(store).live_bytes);
}
END_TEST

/* Format 1 has a link only to the sessions that the prefix index cannot find. */
START_TEST(format_1_headers_lead_to_some)
{
    for (uint32_t salt = 1; salt <= 4; salt++) {
        talk_save(talk_part(talk_new("chat", &plain_layout, ANSWERED), 0, salt), ANSWERED, 0);
        assert_ok(kvk_trim(store, "chat", 10, KVK_UNSET, NULL));
    }
    forget_format_2(store);
    assert_equal(usage_of(store).sessions, 4);
    delete_one("chat");
    assert_empty();
}
END_TEST

static kvk_status find_link(txn *in, void *link)
{
    key links = key_kind(KIND_LINK);
    scan at;
    TRY(scan_begin(in, &at, &links));
    assert_that(link_parse(&at, link), "there is no link");
    return KVK_OK;
}

static kvk_status spoil_half(txn *in, void *half)
{
    uint8_t *value = NULL;
    TRY(table_reserve(in, half, sizeof(session_link) + SEAL_BYTES, &value));
    memset(value, 0, sizeof(session_link) + SEAL_BYTES);
    return KVK_OK;
}

START_TEST(half_a_link_is_enough)
{
    regenerate("chat", 1, 2, 0);
    session_link link;
    assert_ok(txn_read(store, find_link, &link));
    key half = _i % 2 ? key_link(link.owner, link.displaced) : key_link(link.displaced, link.owner);
    assert_ok(txn_write(store, spoil_half, &half));
    assert_fails(kvk_verify(store, NULL), KVK_DAMAGED, "repair");
    if (_i / 2)
        assert_ok(kvk_repair(store, NULL));
    delete_one("chat");
    assert_empty();
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("displaced");
    TCase *tests = add_store_case(suite, "displaced");
    tcase_add_test(tests, all_that_it_displaced_goes_with_it);
    tcase_add_loop_test(tests, whatever_happened_in_between, 0, COUNT(events));
    tcase_add_test(tests, one_that_was_pinned_or_renamed_stays);
    tcase_add_test(tests, a_fork_has_displaced_nothing);
    tcase_add_test(tests, it_can_be_named_beside_what_it_displaced);
    tcase_add_test(tests, a_stateless_conversation_that_continued_one_stays);
    tcase_add_test(tests, each_is_reported_and_one_can_be_spared);
    tcase_add_test(tests, format_1_headers_lead_to_some);
    tcase_add_loop_test(tests, half_a_link_is_enough, 0, 4);
    return suite;
}
