/* Files that LMDB would map and then crash on, or refuse without a reason. */
#include "support/fixture.h"

#include "storage/env/datafile.h"
#include "storage/env/env.h"

#include <lmdb.h>
#include <stdlib.h>
#include <unistd.h>

#define assert_lmdb(call) assert_equal(call, MDB_SUCCESS)

/* Offsets in a meta page of LMDB 0.9. */
enum {
    MAGIC_AT = sizeof(size_t) + 8,
    VERSION_AT = MAGIC_AT + 4,
    PAGE_SIZE_AT = MAGIC_AT + 8 + 2 * sizeof(size_t),
    FREE_FLAGS_AT = PAGE_SIZE_AT + 4
};

static uint8_t *image;
static size_t image_size;
static uint32_t page_size;

static void take_image(void)
{
    grow("chat", &plain_layout, 1000);
    for (int i = 0; i < 5; i++)
        grow_under("chat", &plain_layout, 100, 1200, KVK_UNSET);
    close_store();
    image = read_file(DATA_PATH, &image_size);
    memcpy(&page_size, image + PAGE_SIZE_AT, sizeof page_size);
}

static void free_image(void)
{
    free(image);
}

static kvk_status open_image(size_t size, kvk_access access)
{
    close_store();
    write_file(DATA_PATH, image, size);
    kvk_open_options options = kvk_open_options_init();
    options.access = access;
    options.durability = KVK_NO_SYNC;
    return kvk_open(STORE_PATH, &options, &store);
}

START_TEST(truncated_file_is_refused_unless_only_free_pages_went)
{
    size_t refused = 0;
    for (size_t size = 0; size < image_size; size += size < 200 ? 50 : page_size / 2 - size % 256) {
        set_context("%zu of %zu bytes", size, image_size);
        kvk_status status = open_image(size, (kvk_access)_i);
        if (status == KVK_OK) {
            assert_holds(store, "chat", 0, "300-1499");
            assert_intact("chat");
            assert_sound(store);
            continue;
        }
        assert_fails(status, KVK_DAMAGED, STORE_PATH, "truncated");
        assert_equal(file_size(DATA_PATH), size);
        refused++;
    }
    ck_assert_uint_gt(refused, image_size / page_size);
}
END_TEST

/* LMDB counts the pages of a value that is put and deleted at once, but never writes them. Returns
 * the bytes that it then takes the file to have. */
static int64_t put_and_delete_a_large_value(void)
{
    MDB_env *lmdb = NULL;
    MDB_txn *txn = NULL;
    MDB_dbi dbi = 0;
    MDB_val name = {7, "scratch"};
    MDB_envinfo info;
    assert_lmdb(mdb_env_create(&lmdb));
    assert_lmdb(mdb_env_set_maxdbs(lmdb, 1));
    assert_lmdb(mdb_env_set_mapsize(lmdb, 64 * MIB));
    assert_lmdb(mdb_env_open(lmdb, STORE_PATH, MDB_NOSYNC, 0600));
    assert_lmdb(mdb_txn_begin(lmdb, NULL, 0, &txn));
    assert_lmdb(mdb_dbi_open(txn, "heads", 0, &dbi));
    assert_lmdb(mdb_put(txn, dbi, &name, &(MDB_val){4 * MIB, NULL}, MDB_RESERVE));
    assert_lmdb(mdb_del(txn, dbi, &name, NULL));
    assert_lmdb(mdb_txn_commit(txn));
    assert_lmdb(mdb_env_info(lmdb, &info));
    mdb_env_close(lmdb);
    return (int64_t)((info.me_last_pgno + 1) * page_size);
}

START_TEST(healthy_file_that_ends_before_its_last_page_opens)
{
    int64_t implied = put_and_delete_a_large_value();
    ck_assert_int_lt(file_size(DATA_PATH), implied);
    reopen_store();
    assert_sound(store);
    grow("chat", &plain_layout, 5000);
    assert_intact("chat");
}
END_TEST

/* With this flag on its tree of free pages, LMDB aborts in the next write. */
START_TEST(wrong_flag_of_the_free_pages_is_damage)
{
    image[FREE_FLAGS_AT] ^= MDB_DUPSORT;
    image[page_size + FREE_FLAGS_AT] ^= MDB_DUPSORT;
    kvk_status status = open_image(image_size, KVK_WRITE);
    assert_fails(status == KVK_OK ? kvk_verify(store, NULL) : status, KVK_DAMAGED, "own tree");
    close_store();
}
END_TEST

START_TEST(impossible_page_size_is_damage)
{
    const uint32_t sizes[] = {0, 1, 256, page_size + 1, page_size / 2, 2 * page_size, UINT32_MAX};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        set_context("a page size of %u", sizes[i]);
        memcpy(image + (size_t)_i * page_size + PAGE_SIZE_AT, &sizes[i], sizeof *sizes);
        assert_fails(open_image(image_size, KVK_WRITE), KVK_DAMAGED, STORE_PATH, "first pages");
        assert_fails(open_image(image_size, KVK_SALVAGE), KVK_DAMAGED, STORE_PATH, "first pages");
    }
}
END_TEST

/* Whichever number a flipped bit gives either meta page, a lost commit does not go untold. */
START_TEST(verify_tells_of_a_hidden_commit)
{
    assert_ok(open_image(image_size, KVK_WRITE));
    for (int i = 0; i <= _i; i++)
        grow("chat", &plain_layout, 1);
    int64_t position = describe(store, "chat").position;
    close_store();
    free(image);
    image = read_file(DATA_PATH, &image_size);
    int hidden = 0;
    for (size_t bit = 0; bit < 128; bit++) {
        uint8_t *byte =
            image + bit / 64 * page_size + offsetof(meta_page, transaction) + bit % 64 / 8;
        set_context("bit %zu", bit);
        *byte ^= (uint8_t)(1U << bit % 8);
        kvk_status status = open_image(image_size, KVK_WRITE);
        *byte ^= (uint8_t)(1U << bit % 8);
        if (status != KVK_OK) {
            assert_fails(status, KVK_DAMAGED, "first pages");
        } else if (describe(store, "chat").position == position) {
            assert_sound(store);
        } else {
            assert_fails(kvk_verify(store, NULL), KVK_DAMAGED, "hides its newest commit");
            hidden++;
        }
    }
    ck_assert_int_gt(hidden, 0);
    close_store();
}
END_TEST

/* This is what LMDB leaves when it cannot write a meta page. */
START_TEST(failed_commit_is_not_taken_for_a_hidden_one)
{
    meta_page metas[2];
    for (size_t i = 0; i < 2; i++)
        memcpy(&metas[i], image + i * page_size, sizeof *metas);
    size_t newest = metas[1].transaction > metas[0].transaction;
    metas[newest].transaction -= 2;
    memcpy(image + newest * page_size, &metas[newest], sizeof *metas);
    assert_ok(open_image(image_size, KVK_WRITE));
    assert_fails(kvk_verify(store, NULL), KVK_DAMAGED, "hides its newest commit");
    datafile_disown_failed_commit(store->env->file, STORE_PATH);
    assert_sound(store);
}
END_TEST

/* How other builds of LMDB begin a file. */
static const struct {
    size_t magic_at;
    uint32_t magic, version;
} others[] = {
    {24, 0xBEEFC0DE, 3},                            /* 1.0, with its longer page header */
    {MAGIC_AT, 0xBEEFC0DE, 999},                    /* a development build */
    {sizeof(size_t) == 8 ? 12 : 16, 0xBEEFC0DE, 1}, /* the other word size */
    {MAGIC_AT, 0xDEC0EFBE, 1U << 24U},              /* the other byte order */
};

START_TEST(file_of_an_incompatible_lmdb_is_named_with_a_way_out)
{
    for (uint8_t *page = image; page <= image + page_size; page += page_size) {
        memset(page + MAGIC_AT, 0, VERSION_AT + 4 - MAGIC_AT);
        memcpy(page + others[_i].magic_at, &others[_i].magic, 4);
        memcpy(page + others[_i].magic_at + 4, &others[_i].version, 4);
    }
    for (kvk_access access = KVK_CREATE; access <= KVK_SALVAGE; access++)
        assert_fails(open_image(image_size, access), KVK_UNSUPPORTED, "incompatible LMDB", "0.9",
                     "export", "import");
    size_t size = 0;
    void *after = read_file(DATA_PATH, &size);
    assert_equal(size, image_size);
    assert_bytes(after, image, size);
    free(after);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("data file");
    TCase *tests = add_store_case(suite, "data file");
    tcase_add_checked_fixture(tests, take_image, free_image);
    tcase_add_loop_test(tests, truncated_file_is_refused_unless_only_free_pages_went, KVK_CREATE,
                        KVK_INSPECT + 1);
    tcase_add_test(tests, healthy_file_that_ends_before_its_last_page_opens);
    tcase_add_test(tests, wrong_flag_of_the_free_pages_is_damage);
    tcase_add_loop_test(tests, verify_tells_of_a_hidden_commit, 0, 4);
    tcase_add_test(tests, failed_commit_is_not_taken_for_a_hidden_one);
    tcase_add_loop_test(tests, impossible_page_size_is_damage, 0, 2);
    tcase_add_loop_test(tests, file_of_an_incompatible_lmdb_is_named_with_a_way_out, 0,
                        COUNT(others));
    return suite;
}
