/* Spoils each LMDB record of a store in turn, knowing nothing of what it is for. */
#include "support/fixture.h"

#include <lmdb.h>
#include <stdio.h>
#include <stdlib.h>

#define assert_lmdb(call) assert_equal(call, MDB_SUCCESS)

typedef enum spoiling {
    FLIP_FIRST,
    FLIP_MIDDLE,
    FLIP_LAST,
    SHORTEN,
    EMPTY,
    REMOVE,
    COPY_TO_NEXT_KEY,
    SPOILINGS
} spoiling;

static const char *const names[] = {"rich", "wide", "chat", "fork"};
static const char *const kept[] = {"0-4999", "4-7", "0-59", "0-51"};
static int64_t revisions[COUNT(names)];
static const kvk_model model = {.name = "model"};

/* These two are in the prefix index, and share blocks with each other and with checkpoints. */
static void populate_reusable(void)
{
    static shape both;
    shape_add_attention(&both, 2, KVK_F16, 1, 8);
    shape_slide(&both, 8, 4);
    shape_add_state(&both, KVK_F32, 4, 4);
    kvk_update update =
        planned((batch_plan){"chat", &both.layout, .tokens = 52, .state_position = 52})->update;
    update.model = &model;
    update.flags = KVK_CHECKPOINT | KVK_PIN;
    update.checkpoint_label = "system";
    apply(&update);
    apply(&planned((batch_plan){"chat", &both.layout, 52, 8, .state_position = 60})->update);
    assert_ok(kvk_fork(store, "chat", "fork", 52, NULL, NULL));
    assert_ok(kvk_set_budget(store, 100 * MIB));
}

/* Rows are multiples of 16 bytes and come in fours, so no record has padding to flip. */
static void populate(void)
{
    static shape rich = {.layout.coords = 2};
    static shape wide;
    shape_add_attention(&rich, 2, KVK_F16, 1, 8);
    shape_slide(&rich, 8, 4);
    shape_add_state(&rich, KVK_F32, 4, 4);
    kvk_update update =
        planned((batch_plan){"rich", &rich.layout, .tokens = 5000, .state_position = 5000})->update;
    update.metadata = &(kvk_field){"user", "ann"};
    update.metadata_count = 1;
    update.spans = &(kvk_span){{3, 9}, {1}};
    update.span_count = 1;
    apply(&update);
    shape_add_bytes(&wide, 80 * KIB);
    shape_add_bytes(&wide, 80 * KIB);
    grow_under("wide", &wide.layout, 8, 4, KVK_UNSET);
    populate_reusable();
    for (size_t i = 0; i < COUNT(names); i++)
        revisions[i] = describe(store, names[i]).revision;
}

static void spoil_record(MDB_txn *txn, MDB_dbi dbi, MDB_val key, MDB_val value, spoiling how)
{
    uint8_t *copy = allocate(key.mv_size + value.mv_size);
    key.mv_data = memcpy(copy, key.mv_data, key.mv_size);
    value.mv_data = memcpy(copy + key.mv_size, value.mv_data, value.mv_size);
    if (how <= FLIP_LAST)
        copy[key.mv_size + (value.mv_size - 1) * how / FLIP_LAST] ^= 0x10;
    if (how == SHORTEN || how == EMPTY)
        value.mv_size = how == EMPTY ? 0 : value.mv_size - 1;
    if (how == COPY_TO_NEXT_KEY)
        copy[key.mv_size - 1]++;
    assert_lmdb(how == REMOVE ? mdb_del(txn, dbi, &key, NULL) : mdb_put(txn, dbi, &key, &value, 0));
    free(copy);
}

/* Counts `*index` down over the records of one database. */
static void spoil_in(MDB_txn *txn, MDB_val database, int *index, spoiling how)
{
    char name[64] = "";
    ck_assert_uint_lt(database.mv_size, sizeof name);
    memcpy(name, database.mv_data, database.mv_size);
    MDB_dbi dbi = 0;
    MDB_cursor *cursor = NULL;
    MDB_val key;
    MDB_val value;
    assert_lmdb(mdb_dbi_open(txn, name, 0, &dbi));
    assert_lmdb(mdb_cursor_open(txn, dbi, &cursor));
    while (*index >= 0 && mdb_cursor_get(cursor, &key, &value, MDB_NEXT) == MDB_SUCCESS)
        if ((*index)-- == 0)
            spoil_record(txn, dbi, key, value, how);
    mdb_cursor_close(cursor);
}

/* Returns false if there are too few records. */
static bool spoil(int index, spoiling how)
{
    MDB_env *env = NULL;
    MDB_txn *txn = NULL;
    MDB_dbi databases = 0;
    MDB_cursor *cursor = NULL;
    MDB_val name;
    MDB_val ignored;
    assert_lmdb(mdb_env_create(&env));
    assert_lmdb(mdb_env_set_maxdbs(env, 32));
    assert_lmdb(mdb_env_set_mapsize(env, 64 * MIB));
    assert_lmdb(mdb_env_open(env, STORE_PATH, MDB_NOSYNC, 0600));
    assert_lmdb(mdb_txn_begin(env, NULL, 0, &txn));
    assert_lmdb(mdb_dbi_open(txn, NULL, 0, &databases));
    assert_lmdb(mdb_cursor_open(txn, databases, &cursor));
    while (mdb_cursor_get(cursor, &name, &ignored, MDB_NEXT) == MDB_SUCCESS)
        spoil_in(txn, name, &index, how);
    mdb_cursor_close(cursor);
    assert_lmdb(mdb_txn_commit(txn));
    mdb_env_close(env);
    return index < 0;
}

static kvk_status read_session(kvk_snapshot *snapshot, size_t index)
{
    bool rich = index == 0;
    const kvk_session *session = NULL;
    const kvk_field *metadata = NULL;
    const kvk_span *spans = NULL;
    size_t count = 0;
    CHECKED(kvk_find(snapshot, names[index], &session));
    assert_ranges(&session->history.kept, kept[index]);
    CHECKED(compare_content(session, NULL, 0));
    CHECKED(kvk_read_metadata(session, &metadata, &count));
    assert_that(count == rich && (!rich || !strcmp(metadata->value, "ann")), "wrong metadata");
    CHECKED(kvk_read_spans(session, &spans, &count));
    assert_that(count == rich && (!rich || spans->positions.end == 9), "wrong spans");
    return KVK_OK;
}

static kvk_status read_match(kvk_snapshot *snapshot)
{
    int32_t ids[56];
    for (size_t i = 0; i < COUNT(ids); i++)
        ids[i] = pattern_id(0, (int64_t)i);
    kvk_prompt prompt = kvk_prompt_init(&model, ids, COUNT(ids));
    const kvk_reuse *reuse = NULL;
    CHECKED(kvk_match(snapshot, &prompt, &reuse));
    assert_that(reuse->tokens == 52 || reuse->tokens == 0, "a wrong match");
    return reuse->session ? compare_content(reuse->session, NULL, 0) : KVK_OK;
}

/* A session whose name is lost is not found. Verify is what reports that. */
static void assert_no_wrong_reads(void)
{
    kvk_snapshot *snapshot = NULL;
    kvk_status begun = kvk_snapshot_begin(store, NULL, &snapshot);
    for (size_t i = 0; i < COUNT(names); i++) {
        kvk_status status = begun == KVK_OK ? read_session(snapshot, i) : begun;
        assert_that(status == KVK_OK || status == KVK_DAMAGED || status == KVK_NOT_FOUND, "%s",
                    kvk_error());
    }
    kvk_status status = begun == KVK_OK ? read_match(snapshot) : begun;
    assert_that(status == KVK_OK || status == KVK_DAMAGED, "%s", kvk_error());
    kvk_snapshot_end(snapshot);
}

static void assert_changes_end_cleanly(void)
{
    for (size_t i = 0; i < COUNT(names); i++) {
        kvk_status status = kvk_trim(store, names[i], 1, KVK_UNSET, NULL);
        assert_that(status == KVK_OK || status == KVK_DAMAGED || status == KVK_NOT_FOUND, "%s",
                    kvk_error());
        status = kvk_delete(store, &names[i], 1);
        assert_that(status == KVK_OK || status == KVK_NOT_FOUND, "%s", kvk_error());
    }
}

static void count_report(void *count, const char *session, const char *message)
{
    (void)session;
    *(int *)count += message[0] != '\0';
}

/* One record was spoiled, so two sessions at least are untouched, and all have a sound start. */
static void assert_repairs(void)
{
    int reports = 0;
    kvk_verify_options options = kvk_verify_options_init();
    options.problem = count_report;
    options.context = &reports;
    assert_ok(kvk_repair(store, &options));
    assert_sound(store);
    assert_that(reports > 0, "the repair said nothing");
    kvk_snapshot *snapshot = begin_snapshot(store);
    int untouched = 0;
    for (size_t i = 0; i < COUNT(names); i++) {
        const kvk_session *session = NULL;
        if (kvk_find(snapshot, names[i], &session) == KVK_NOT_FOUND)
            continue;
        untouched += session->revision == revisions[i];
        assert_ok(compare_content(session, NULL, 0));
    }
    assert_ok(read_match(snapshot));
    assert_that(untouched >= 2, "the repair changed a sound session");
    kvk_snapshot_end(snapshot);
}

START_TEST(every_spoiled_record_is_found_and_none_is_believed)
{
    populate();
    close_store();
    size_t size = 0;
    void *image = read_file(DATA_PATH, &size);
    int index = 0;
    for (; spoil(index, (spoiling)(_i / 2)); index++) {
        set_context("record %d", index);
        kvk_open_options options = kvk_open_options_init();
        options.durability = KVK_NO_SYNC;
        kvk_status status = kvk_open(STORE_PATH, &options, &store);
        if (status == KVK_OK) {
            assert_fails(kvk_verify(store, NULL), KVK_DAMAGED, NULL);
            assert_no_wrong_reads();
            (_i % 2 ? assert_repairs : assert_changes_end_cleanly)();
        } else {
            assert_that(status == KVK_DAMAGED || status == KVK_NOT_A_STORE ||
                            status == KVK_UNSUPPORTED,
                        "%s", kvk_error());
        }
        close_store();
        ck_assert_int_eq(remove(DATA_PATH), 0);
        write_file(DATA_PATH, image, size);
    }
    ck_assert_int_gt(index, 60);
    free(image);
}
END_TEST

START_TEST(deleting_every_session_leaves_only_the_record_of_the_store)
{
    populate();
    assert_ok(kvk_delete(store, names, COUNT(names)));
    close_store();
    ck_assert(!spoil(1, REMOVE));
    ck_assert(spoil(0, REMOVE));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("records");
    TCase *tests = add_store_case(suite, "records");
    tcase_add_loop_test(tests, every_spoiled_record_is_found_and_none_is_believed, 0,
                        2 * SPOILINGS);
    tcase_add_test(tests, deleting_every_session_leaves_only_the_record_of_the_store);
    return suite;
}
