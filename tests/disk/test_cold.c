/* What an operation reads from the disk follows its job, not the size of the store. */
#include "support/fixture.h"

#include "storage/env/env.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static int64_t resident_bytes(int file)
{
    size_t size = (size_t)file_size(DATA_PATH);
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    void *map = mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0);
    unsigned char *present = allocate(size / page + 1);
    assert_equal(mincore(map, size, present), 0);
    int64_t bytes = 0;
    for (size_t i = 0; i < size / page; i++)
        bytes += present[i] & 1U ? (int64_t)page : 0;
    free(present);
    munmap(map, size);
    return bytes;
}

static void reopen_cold(void)
{
    close_store();
    int file = open(DATA_PATH, O_RDONLY | O_CLOEXEC);
    assert_equal(fsync(file), 0);
    assert_equal(posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED), 0);
    assert_that(resident_bytes(file) == 0, "files stay in memory here; set TMPDIR to a disk");
    close(file);
    reopen_store();
}

static void add_sessions(int begin, int end)
{
    for (int i = begin; i < end; i++) {
        char name[32];
        snprintf(name, sizeof name, "session %d", i);
        grow(name, &plain_layout, 1);
    }
}

static int64_t bytes_to_open_and_find(void)
{
    reopen_cold();
    assert_equal(describe(store, "session 500").position, 1);
    return resident_bytes(store->env->file);
}

START_TEST(opening_reads_no_more_of_a_larger_store)
{
    add_sessions(0, 1000);
    int64_t small = bytes_to_open_and_find();
    add_sessions(1000, 10000);
    ck_assert_int_lt(bytes_to_open_and_find(), 2 * small);
    close_store();
}
END_TEST

START_TEST(opening_reads_no_list_of_free_pages)
{
    add_sessions(0, 1000);
    reopen_cold();
    int64_t without = resident_bytes(store->env->file);
    kvk_snapshot *snapshot = begin_snapshot(store);
    for (int i = 0; i < 5000; i++)
        grow_under("steps", &plain_layout, 1, 1, KVK_UNSET);
    kvk_snapshot_end(snapshot);
    reopen_cold();
    ck_assert_int_lt(resident_bytes(store->env->file), 2 * without);
    close_store();
}
END_TEST

/* In one piece, in the turns of a chat, and a token at a time. */
static const int64_t tokens_at_once[] = {1024, 16, 1};

START_TEST(dropping_a_session_reads_under_a_twentieth_of_it)
{
    shape built = {0};
    const kvk_layout *layout = shape_add_attention(&built, 32, KVK_F16, 8, 128);
    for (int64_t position = 0; position < 1024; position += tokens_at_once[_i])
        grow("chat", layout, tokens_at_once[_i]);
    reopen_cold();
    assert_ok(kvk_delete(store, (const char *[]){"chat"}, 1));
    ck_assert_int_lt(resident_bytes(store->env->file), 1024 * token_bytes(layout) / 20);
}
END_TEST

START_TEST(gc_reads_under_a_twentieth_of_the_sessions_that_stay)
{
    shape built = {0};
    const kvk_layout *layout = shape_add_attention(&built, 32, KVK_F16, 8, 128);
    grow("chat", layout, 1024);
    grow("gone", &plain_layout, 1);
    assert_ok(kvk_delete(store, (const char *[]){"gone"}, 1));
    reopen_cold();
    assert_ok(kvk_gc(store, NULL, NULL));
    ck_assert_int_lt(resident_bytes(store->env->file), 1024 * token_bytes(layout) / 20);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("cold");
    TCase *tests = add_store_case(suite, "cold");
    tcase_add_test(tests, opening_reads_no_more_of_a_larger_store);
    tcase_add_test(tests, opening_reads_no_list_of_free_pages);
    tcase_add_loop_test(tests, dropping_a_session_reads_under_a_twentieth_of_it, 0,
                        COUNT(tokens_at_once));
    tcase_add_test(tests, gc_reads_under_a_twentieth_of_the_sessions_that_stay);
    return suite;
}
