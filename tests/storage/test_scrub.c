/* After a scrub, no page that is in use has a byte of what was deleted. */
#include "image.h"
#include "support/fixture.h"
#include "support/random.h"

#include "storage/env/scrub.h"
#include "storage/env/table.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    SESSIONS = 300,
    MOST_SECRETS = 20000,
    MOST_TOKENS = 400,
    LONGEST_VALUE = 10000,
    ROW_BYTES = 48,
    /* A secret is spelled as a mark, its number and a hash of that, in text or in token ids. */
    TEXT_BYTES = 16,
    ID_MARK = 0x5EC2E75A
};

typedef struct slot {
    int secret, note; /* of its name, rows and ids; and of its metadata. 0 if there is none */
    int64_t position;
} slot;

static slot slots[SESSIONS];
static bool deleted[MOST_SECRETS];
static int secrets;
static rng dice;
static shape rows;

static uint32_t hash_of(int secret)
{
    return (uint32_t)mix(7, (uint64_t)secret) >> 1U;
}

static char *spell(char *out, size_t size, int secret)
{
    char text[32];
    snprintf(text, sizeof text, "~#%06x%08x", (unsigned)secret, hash_of(secret));
    for (size_t i = 0; i < size; i++)
        out[i] = text[i % TEXT_BYTES];
    return out;
}

/* Their lengths differ, as do their openings, so that they spread over the tree. */
static const char *name_of(int secret, char name[KVK_MAX_NAME + 1])
{
    size_t size = 40 + hash_of(secret) % 200;
    spell(name, size, secret)[size] = '\0';
    name[0] = (char)('a' + hash_of(secret) % 26);
    return name;
}

static void set_note(slot *session, int note, kvk_update *update)
{
    static char keys[2][KVK_MAX_NAME + 1], value[LONGEST_VALUE + 1];
    static kvk_field fields[2];
    size_t size = (size_t)rng_between(&dice, 1, rng_percent(&dice, 50) ? 200 : LONGEST_VALUE);
    spell(value, size, note)[size] = '\0';
    fields[0] = (kvk_field){name_of(note, keys[0]), value};
    fields[1] = (kvk_field){name_of(session->note, keys[1]), NULL};
    update->metadata = fields;
    update->metadata_count = session->note != 0 ? 2 : 1;
    deleted[session->note] = session->note != 0;
    session->note = note;
}

static void append_to(slot *session)
{
    static char bytes[MOST_TOKENS * ROW_BYTES];
    char name[KVK_MAX_NAME + 1];
    int32_t ids[MOST_TOKENS];
    session->secret = session->secret != 0 ? session->secret : ++secrets;
    kvk_update update = kvk_update_init(name_of(session->secret, name));
    update.layout = &rows.layout;
    update.model = &(kvk_model){.name = "model"};
    update.tokens = rng_between(&dice, 1, rng_percent(&dice, 50) ? 5 : MOST_TOKENS);
    update.inputs = &(kvk_input){.data = spell(bytes, sizeof bytes, session->secret)};
    update.input_count = 1;
    const int32_t words[] = {(int32_t)hash_of(session->secret), ID_MARK, session->secret};
    for (int64_t i = 0; i < update.tokens; i++)
        ids[i] = words[session->position++ % 3];
    update.ids = ids;
    if (rng_percent(&dice, 50))
        set_note(session, ++secrets, &update);
    assert_ok(kvk_append(store, &update, NULL));
}

static void delete_session(slot *session)
{
    char name[KVK_MAX_NAME + 1];
    assert_ok(kvk_delete(store, (const char *[]){name_of(session->secret, name)}, 1));
    deleted[session->secret] = true;
    deleted[session->note] = session->note != 0;
    *session = (slot){0};
}

static void play(int steps, int percent_deleted)
{
    for (int i = 0; i < steps; i++) {
        slot *session = &slots[rng_between(&dice, 0, SESSIONS - 1)];
        if (session->secret != 0 && rng_percent(&dice, percent_deleted))
            delete_session(session);
        else
            append_to(session);
    }
}

static uint32_t big_endian(const uint8_t *at)
{
    return (uint32_t)at[0] << 24U | (uint32_t)at[1] << 16U | (uint32_t)at[2] << 8U | at[3];
}

/* The secret that begins here, as text, as ids in a record, or as ids in a key; or 0. */
static uint32_t secret_at(const uint8_t *at)
{
    uint32_t words[3];
    char text[TEXT_BYTES + 1] = {0};
    if (at[0] == '~' && at[1] == '#') {
        uint32_t secret = (uint32_t)strtoul(memcpy(text, at + 2, 6), NULL, 16);
        return memcmp(at, spell(text, TEXT_BYTES, (int)secret), TEXT_BYTES) == 0 ? secret : 0;
    }
    memcpy(words, at, sizeof words);
    if (big_endian(at) == ID_MARK) {
        words[1] = big_endian(at + 5);
        words[2] = big_endian(at + 10);
    } else if (words[0] != ID_MARK) {
        return 0;
    }
    return words[2] == hash_of((int)words[1]) ? words[1] : 0;
}

/* Counts the deleted secrets in pages that are in use. */
static int count_remains(void)
{
    file_image now;
    image_take(&now);
    int remains = 0;
    int live = 0;
    size_t page_size = now.file.page_size;
    for (size_t page = 0; page < now.size / page_size; page++)
        for (size_t i = 0; image_uses(&now, page) && i + TEXT_BYTES <= page_size; i++) {
            uint32_t secret = secret_at(image_page(&now, page) + i);
            bool remain = secret < MOST_SECRETS && deleted[secret];
            live += secret != 0 && !remain;
            if (remain && remains++ == 0)
                set_context("secret %u is in page %zu, at %zu", secret, page, i);
        }
    image_free(&now);
    assert_that(live > 0, "the search finds nothing at all");
    return remains;
}

static void begin_with(int64_t seed)
{
    memset(slots, 0, sizeof slots);
    memset(deleted, 0, sizeof deleted);
    secrets = 0;
    dice = (rng){(uint64_t)(setting("KVKEEP_TEST_SEED", 1) + seed)};
    rows = (shape){0};
    shape_add_bytes(&rows, ROW_BYTES);
    play(2 * SESSIONS, 0);
    play(SESSIONS, 70);
    ck_assert_int_gt(count_remains(), 0);
}

START_TEST(nothing_deleted_stays_or_comes_back)
{
    begin_with(_i);
    for (int round = 0; round < 3; round++) {
        uint64_t before = fingerprint(store);
        assert_ok(scrub_pages(store, &(size_t){0}));
        assert_equal(count_remains(), 0);
        assert_equal(fingerprint(store), before);
        /* These deletions are not scrubbed yet, but the earlier ones must not return. */
        bool earlier[MOST_SECRETS], later[MOST_SECRETS];
        memcpy(earlier, deleted, sizeof deleted);
        play(20, 0);
        memcpy(later, deleted, sizeof deleted);
        memcpy(deleted, earlier, sizeof deleted);
        assert_equal(count_remains(), 0);
        memcpy(deleted, later, sizeof deleted);
        play(SESSIONS, 30 + 30 * round);
    }
}
END_TEST

/* Any of a scrub's writes may be cut short, or be seen by a reader while half done. */
START_TEST(any_mix_of_old_and_new_bytes_is_the_same_store)
{
    begin_with(_i);
    uint64_t sessions = fingerprint(store);
    file_image before, after;
    image_take(&before);
    assert_ok(scrub_pages(store, &(size_t){0}));
    image_take(&after);
    size_t mixed = 0;
    for (size_t at = META_PAGES * after.file.page_size; at < before.size; at++) {
        size_t page = at / after.file.page_size;
        if (before.bytes[at] == after.bytes[at] || !image_uses(&before, page))
            continue;
        before.bytes[at] = after.bytes[at] =
            rng_percent(&dice, 50) ? before.bytes[at] : after.bytes[at];
        mixed++;
    }
    ck_assert_uint_gt(mixed, 0);
    for (int i = 0; i < 2; i++) {
        assert_ok(image_open(i == 0 ? &before : &after));
        assert_sound(store);
        assert_equal(fingerprint(store), sessions);
    }
    assert_ok(scrub_pages(store, &(size_t){0}));
    assert_equal(count_remains(), 0);
    image_free(&before);
    image_free(&after);
}
END_TEST

START_TEST(older_snapshot_still_finds_all_its_sessions)
{
    char name[KVK_MAX_NAME + 1];
    slot then[SESSIONS];
    begin_with(0);
    memcpy(then, slots, sizeof slots);
    kvk_snapshot *snapshot = begin_snapshot(store);
    play(20, 100);
    assert_ok(scrub_pages(store, &(size_t){0}));
    assert_equal(count_remains(), 0);
    for (size_t i = 0; i < SESSIONS; i++)
        if (then[i].secret != 0)
            assert_equal(find_session(snapshot, name_of(then[i].secret, name))->position,
                         then[i].position);
    kvk_snapshot_end(snapshot);
}
END_TEST

static atomic_bool scrubbed;

static void *append_until_scrubbed(void *unused)
{
    for (int i = 0; !scrubbed; i++) {
        char name[KVK_MAX_NAME + 1];
        const double number = i;
        snprintf(name, sizeof name, "%c %d", 'a' + i % 26, i % 500);
        assert_ok(kvk_append_vector(store, name, &number, 1, &number, 1, 4, NULL));
    }
    return unused;
}

START_TEST(writer_between_the_turns_brings_nothing_back)
{
    begin_with(0);
    pthread_t writer;
    scrubbed = false;
    assert_equal(pthread_create(&writer, NULL, append_until_scrubbed, NULL), 0);
    assert_ok(scrub_pages(store, &(size_t){0}));
    scrubbed = true;
    assert_equal(pthread_join(writer, NULL), 0);
    assert_equal(count_remains(), 0);
}
END_TEST

static kvk_status pass_for_format_1(txn *in, void *context)
{
    (void)context;
    in->totals.unscrubbed_ends = 1;
    in->changed = true;
    return KVK_OK;
}

/* Puts a deleted secret where format 1 left old bytes. */
static int soil_ends(file_image *taken, table which, int secret)
{
    descent way;
    int soiled = 0;
    size_t body = taken->file.page_size - sizeof(page_header);
    for (image_descend(taken, which, &way); !way.over; assert_ok(descent_next(&way)))
        for (size_t i = 0; i < descent_leaf(&way)->count; i++) {
            page_node found = descent_node(&way, descent_leaf(&way), i);
            size_t first = 0, count = 0;
            if (found.header.flags != NODE_LARGE || found.header.size + TEXT_BYTES > body)
                continue;
            ck_assert(node_find_pages(&taken->file, &found, &first, &count));
            spell((char *)image_page(taken, first + 1) - TEXT_BYTES, TEXT_BYTES, secret);
            soiled++;
        }
    return soiled;
}

START_TEST(ends_of_large_values_from_format_1_are_cleared)
{
    begin_with(0);
    assert_ok(txn_write(store, pass_for_format_1, NULL));
    file_image old;
    image_take(&old);
    deleted[++secrets] = true;
    for (table which = 0; which <= TABLE_DATA; which++)
        ck_assert_int_gt(soil_ends(&old, which, secrets), 0);
    assert_ok(image_open(&old));
    image_free(&old);
    assert_ok(scrub_pages(store, &(size_t){0}));
    assert_equal(count_remains(), 0);
}
END_TEST

static kvk_status put_and_shorten(txn *in, void *secret)
{
    key name = key_metadata(UINT32_MAX, "shortened");
    uint8_t *value = NULL;
    TRY(table_reserve(in, &name, LONGEST_VALUE, &value));
    spell((char *)value, LONGEST_VALUE, *(int *)secret);
    return table_put_sealed(in, &name, "", 1);
}

START_TEST(value_shortened_in_its_own_transaction_leaves_nothing)
{
    begin_with(0);
    deleted[++secrets] = true;
    assert_ok(txn_write(store, put_and_shorten, &secrets));
    assert_ok(scrub_pages(store, &(size_t){0}));
    assert_equal(count_remains(), 0);
    close_store();
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("scrub");
    TCase *tests = add_store_case(suite, "scrub");
    tcase_add_loop_test(tests, nothing_deleted_stays_or_comes_back, 0,
                        (int)setting("KVKEEP_TEST_SEEDS", 2));
    tcase_add_test(tests, any_mix_of_old_and_new_bytes_is_the_same_store);
    tcase_add_test(tests, older_snapshot_still_finds_all_its_sessions);
    tcase_add_test(tests, writer_between_the_turns_brings_nothing_back);
    tcase_add_test(tests, ends_of_large_values_from_format_1_are_cleared);
    tcase_add_test(tests, value_shortened_in_its_own_transaction_leaves_nothing);
    return suite;
}
