/* gc erases what shares its pages with live records, also where the file cannot grow. */
#include "space.h"

#include "system/confine.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#define SESSIONS 400

static const char *name_of(int session)
{
    static char name[64];
    snprintf(name, sizeof name, "%04d is %s", session, session % 2 ? "a secret" : "to be kept");
    return name;
}

static bool file_has(const char *text)
{
    size_t size = 0;
    uint8_t *bytes = read_file(DATA_PATH, &size);
    bool found = memmem(bytes, size, text, strlen(text)) != NULL;
    free(bytes);
    return found;
}

static void delete_every_other_session(void)
{
    enter_small_disk();
    assert_call(signal(SIGXFSZ, SIG_DFL) != SIG_ERR);
    for (int i = 0; i < SESSIONS; i++)
        grow(name_of(i), &plain_layout, 3);
    for (int i = 1; i < SESSIONS; i += 2)
        delete_session(name_of(i));
    ck_assert(file_has("secret"));
}

static void assert_gc_erases(void)
{
    uint64_t kept = fingerprint(store);
    assert_ok(kvk_gc(store, NULL, NULL));
    ck_assert(!file_has("secret") && file_has("to be kept"));
    assert_equal(fingerprint(store), kept);
}

START_TEST(gc_erases_on_a_full_disk)
{
    fill_disk_except(0);
    assert_gc_erases();
}
END_TEST

START_TEST(gc_erases_at_the_limit_on_file_size)
{
    limit_file_size(file_size(DATA_PATH));
    assert_gc_erases();
    limit_file_size(NO_LIMIT);
}
END_TEST

/* The commits that begin a scrub find free pages below the limit, but the scrub goes past it. */
START_TEST(gc_past_the_limit_on_file_size_fails_without_a_signal)
{
    grow_bytes("low", 2 * MIB);
    for (int i = SESSIONS; i < 2 * SESSIONS; i++)
        grow(name_of(i), &plain_layout, 3);
    for (int i = SESSIONS + 1; i < 2 * SESSIONS; i += 2)
        delete_session(name_of(i));
    delete_session("low");
    for (int i = 0; i < 3; i++)
        grow("steps", &plain_layout, 1);
    limit_file_size(file_size(DATA_PATH) - MIB / 2);
    assert_fails(kvk_gc(store, NULL, NULL), KVK_NO_SPACE, "erase deleted records", "ulimit -f");
    limit_file_size(NO_LIMIT);
    assert_gc_erases();
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("erasing");
    TCase *tests = add_case(suite, "erasing");
    tcase_add_checked_fixture(tests, delete_every_other_session, leave_small_disk);
    tcase_add_test(tests, gc_erases_on_a_full_disk);
    tcase_add_test(tests, gc_erases_at_the_limit_on_file_size);
    tcase_add_test(tests, gc_past_the_limit_on_file_size_fails_without_a_signal);
    return suite;
}
