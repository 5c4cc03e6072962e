/* Creating and opening stores, and refusing what is not one. */
#include "support/fixture.h"

#include <dirent.h>
#include <lmdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define assert_lmdb(call) assert_equal(call, MDB_SUCCESS)

static const kvk_access accesses[] = {KVK_CREATE, KVK_WRITE, KVK_INSPECT};

static kvk_status open_as(kvk_access access, const char *path)
{
    kvk_open_options options = kvk_open_options_init();
    options.access = access;
    close_store();
    kvk_status status = kvk_open(path, &options, &store);
    assert_equal(store == NULL, status != KVK_OK);
    return status;
}

/* Opening fails, and the directory has the same files and `file` the same bytes. */
static void assert_left_alone(kvk_access access, const char *directory, const char *file,
                              kvk_status status, const char *cause, const char *detail)
{
    size_t files = entry_count(directory);
    size_t size = 0;
    void *before = read_file(file, &size);
    assert_fails(open_as(access, directory), status, directory, cause, detail);
    assert_equal(entry_count(directory), files);
    assert_equal(file_size(file), size);
    void *after = read_file(file, &size);
    assert_bytes(after, before, size);
    free(after);
    free(before);
}

static MDB_txn *begin_raw(const char *path, const char *database, MDB_dbi *dbi)
{
    MDB_env *env = NULL;
    MDB_txn *txn = NULL;
    assert_lmdb(mdb_env_create(&env));
    assert_lmdb(mdb_env_set_maxdbs(env, 1));
    assert_lmdb(mdb_env_open(env, path, MDB_NOSYNC, 0600));
    assert_lmdb(mdb_txn_begin(env, NULL, 0, &txn));
    assert_lmdb(mdb_dbi_open(txn, database, MDB_CREATE, dbi));
    return txn;
}

static void put_and_close(MDB_txn *txn, MDB_dbi dbi, void *data, size_t size)
{
    MDB_env *env = mdb_txn_env(txn);
    assert_lmdb(mdb_put(txn, dbi, &(MDB_val){5, "store"}, &(MDB_val){size, data}, 0));
    assert_lmdb(mdb_txn_commit(txn));
    mdb_env_close(env);
}

enum {
    BYTE_ORDER_AT = 8,
    VERSION_AT = 12
};

static void edit_format_record(size_t offset, uint32_t (*change)(uint32_t))
{
    close_store();
    MDB_dbi dbi = 0;
    MDB_txn *txn = begin_raw(STORE_PATH, "heads", &dbi);
    MDB_val value;
    assert_lmdb(mdb_get(txn, dbi, &(MDB_val){5, "store"}, &value));
    uint32_t record[64];
    ck_assert_uint_le(value.mv_size, sizeof record);
    memcpy(record, value.mv_data, value.mv_size);
    record[offset / sizeof *record] = change(record[offset / sizeof *record]);
    put_and_close(txn, dbi, record, value.mv_size);
}

static uint32_t much_newer(uint32_t version)
{
    assert_equal(version, KVK_FORMAT_VERSION);
    return 77;
}

static uint32_t swapped(uint32_t mark)
{
    return __builtin_bswap32(mark);
}

START_TEST(store_is_made_in_a_missing_or_empty_directory)
{
    ck_assert_int_eq(mkdir("empty", 0700), 0);
    static const char *const paths[] = {"missing", "empty", "with slash/"};
    for (size_t i = 0; i < COUNT(paths); i++) {
        close_store();
        assert_ok(kvk_open(paths[i], NULL, &store));
        grow("chat", &plain_layout, 1);
        assert_ok(open_as(KVK_WRITE, paths[i]));
        assert_change(grow("chat", &plain_layout, 1), 2, 0, 2);
    }
}
END_TEST

START_TEST(only_create_makes_a_store)
{
    kvk_access access = _i ? KVK_WRITE : KVK_INSPECT;
    assert_fails(open_as(access, "missing"), KVK_NOT_FOUND, "missing");
    ck_assert(!exists("missing"));
    ck_assert_int_eq(mkdir("empty", 0700), 0);
    assert_fails(open_as(access, "empty"), KVK_NOT_FOUND, "empty");
    assert_equal(entry_count("empty"), 0);
}
END_TEST

START_TEST(path_that_cannot_hold_a_store_is_named)
{
    assert_fails(open_as(KVK_CREATE, "no/parent"), KVK_IO, "no/parent");
    ck_assert(!exists("no"));
    write_file("file", "text", 4);
    assert_fails(open_as(KVK_CREATE, "file"), KVK_NOT_A_STORE, "file", "directory");
    assert_equal(file_size("file"), 4);
    assert_fails(open_as(KVK_CREATE, ""), KVK_INVALID, "path");
}
END_TEST

START_TEST(bad_options_are_refused)
{
    kvk_store *other = NULL;
    kvk_open_options options[] = {kvk_open_options_init(), kvk_open_options_init(),
                                  kvk_open_options_init(), kvk_open_options_init()};
    static const char *const causes[] = {"access", "durability", "mode", "time-out"};
    options[0].access = (kvk_access)4;
    options[1].durability = (kvk_durability)3;
    options[2].mode = 04600;
    options[3].timeout_ms = -2;
    for (size_t i = 0; i < COUNT(options); i++)
        assert_fails(kvk_open("other", &options[i], &other), KVK_INVALID, causes[i]);
    ck_assert(!exists("other"));
}
END_TEST

START_TEST(inspecting_handle_reads_and_refuses_every_change)
{
    grow("chat", &plain_layout, 5);
    assert_ok(open_as(KVK_INSPECT, STORE_PATH));
    assert_intact("chat");
    const double one = 1;
    kvk_update update = next_tokens("chat", &plain_layout, 1);
    assert_refused(kvk_append(store, &update, NULL), KVK_READ_ONLY, "read");
    assert_refused(kvk_append_vector(store, "new", &one, 1, &one, 1, 1, NULL), KVK_READ_ONLY,
                   "read");
    assert_refused(kvk_trim(store, "chat", 1, KVK_UNSET, NULL), KVK_READ_ONLY, "read");
    assert_refused(kvk_rewind(store, "chat", 1, NULL), KVK_READ_ONLY, "read");
    assert_refused(kvk_rename(store, "chat", "new"), KVK_READ_ONLY, "read");
    assert_refused(kvk_delete(store, &update.session, 1), KVK_READ_ONLY, "read");
}
END_TEST

START_TEST(handles_in_one_process_see_each_other_and_close_alone)
{
    assert_ok(open_as(KVK_INSPECT, STORE_PATH));
    kvk_store *inspector = store;
    store = open_store("./" STORE_PATH);
    kvk_store *second = open_store(STORE_PATH);
    grow("chat", &plain_layout, 5);
    assert_ok(kvk_rewind(second, "chat", 3, NULL));
    kvk_close(second);
    assert_change(grow("chat", &plain_layout, 1), 4, 0, 4);
    assert_holds(inspector, "chat", 0, "0-3");
    assert_fails(kvk_rewind(inspector, "chat", 0, NULL), KVK_READ_ONLY, "read");
    kvk_close(inspector);
    assert_intact("chat");
}
END_TEST

START_TEST(every_durability_keeps_what_was_acknowledged)
{
    kvk_open_options options = kvk_open_options_init();
    options.durability = (kvk_durability)_i;
    close_store();
    assert_ok(kvk_open(STORE_PATH, &options, &store));
    grow("chat", &plain_layout, 5);
    assert_ok(kvk_sync(store));
    grow_under("chat", &plain_layout, 1, 3, KVK_UNSET);
    reopen_store();
    assert_holds(store, "chat", 0, "3-5");
    assert_intact("chat");
}
END_TEST

static const struct {
    uint32_t umask, mode, directory;
} modes[] = {{0, 0600, 0700}, {077, 0660, 0770}, {022, 0666, 0777}, {0277, 0640, 0750}};

START_TEST(files_get_the_mode_whatever_the_umask)
{
    mode_t before = umask(modes[_i].umask);
    kvk_open_options options = kvk_open_options_init();
    options.mode = modes[_i].mode;
    close_store();
    assert_ok(kvk_open("new", _i ? &options : NULL, &store));
    grow("chat", &plain_layout, 1);
    umask(before);
    assert_equal(file_mode("new"), modes[_i].directory);
    ck_assert(exists("new/data.mdb"));
    DIR *entries = opendir("new");
    ck_assert_ptr_nonnull(entries);
    for (const struct dirent *entry = readdir(entries); entry; entry = readdir(entries)) {
        char path[300];
        snprintf(path, sizeof path, "new/%s", entry->d_name);
        if (entry->d_type != DT_DIR)
            assert_that(file_mode(path) == modes[_i].mode, "%s has mode %o", path, file_mode(path));
    }
    closedir(entries);
}
END_TEST

START_TEST(mode_does_not_touch_an_existing_store)
{
    kvk_open_options options = kvk_open_options_init();
    options.mode = 0666;
    close_store();
    assert_ok(kvk_open(STORE_PATH, &options, &store));
    assert_equal(file_mode(DATA_PATH), 0600);
    assert_equal(file_mode(STORE_PATH), 0700);
}
END_TEST

START_TEST(directory_with_other_files_is_left_alone)
{
    ck_assert_int_eq(mkdir("photos", 0700), 0);
    write_file("photos/cat.jpg", "meow", 4);
    assert_left_alone(accesses[_i], "photos", "photos/cat.jpg", KVK_NOT_A_STORE, "store", NULL);
}
END_TEST

START_TEST(data_file_that_is_not_lmdbs_is_left_alone)
{
    static char junk[20000];
    memset(junk, 'x', sizeof junk);
    ck_assert_int_eq(mkdir("other", 0700), 0);
    write_file("other/data.mdb", junk, sizeof junk);
    assert_left_alone(accesses[_i], "other", "other/data.mdb", KVK_NOT_A_STORE, "data.mdb", NULL);
}
END_TEST

START_TEST(another_programs_lmdb_data_is_left_alone)
{
    static const char *const databases[] = {NULL, "theirs", "heads"};
    char value[] = "what another program keeps under this key";
    ck_assert_int_eq(mkdir("other", 0700), 0);
    MDB_dbi dbi = 0;
    MDB_txn *txn = begin_raw("other", databases[_i / 3], &dbi);
    put_and_close(txn, dbi, value, sizeof value);
    assert_left_alone(accesses[_i % 3], "other", "other/data.mdb", KVK_NOT_A_STORE,
                      "another program", NULL);
    if (_i / 3 < 2)
        assert_left_alone(accesses[_i % 3], "other", "other/lock.mdb", KVK_NOT_A_STORE,
                          "another program", NULL);
}
END_TEST

START_TEST(newer_format_is_refused_naming_both_versions)
{
    edit_format_record(VERSION_AT, much_newer);
    assert_left_alone(accesses[_i], STORE_PATH, DATA_PATH, KVK_UNSUPPORTED, " 77", " 2");
}
END_TEST

START_TEST(other_byte_order_is_refused)
{
    edit_format_record(BYTE_ORDER_AT, swapped);
    assert_left_alone(accesses[_i], STORE_PATH, DATA_PATH, KVK_UNSUPPORTED, "byte order", NULL);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("open");
    TCase *tests = add_store_case(suite, "open");
    tcase_add_test(tests, store_is_made_in_a_missing_or_empty_directory);
    tcase_add_loop_test(tests, only_create_makes_a_store, 0, 2);
    tcase_add_test(tests, path_that_cannot_hold_a_store_is_named);
    tcase_add_test(tests, bad_options_are_refused);
    tcase_add_test(tests, inspecting_handle_reads_and_refuses_every_change);
    tcase_add_test(tests, handles_in_one_process_see_each_other_and_close_alone);
    tcase_add_loop_test(tests, every_durability_keeps_what_was_acknowledged, 0, 3);
    tcase_add_loop_test(tests, files_get_the_mode_whatever_the_umask, 0, COUNT(modes));
    tcase_add_test(tests, mode_does_not_touch_an_existing_store);
    tcase_add_loop_test(tests, directory_with_other_files_is_left_alone, 0, COUNT(accesses));
    tcase_add_loop_test(tests, data_file_that_is_not_lmdbs_is_left_alone, 0, COUNT(accesses));
    tcase_add_loop_test(tests, another_programs_lmdb_data_is_left_alone, 0, COUNT(accesses) * 3);
    tcase_add_loop_test(tests, newer_format_is_refused_naming_both_versions, 0, COUNT(accesses));
    tcase_add_loop_test(tests, other_byte_order_is_refused, 0, COUNT(accesses));
    return suite;
}
