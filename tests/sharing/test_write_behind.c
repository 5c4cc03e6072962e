/* The disk is started early on a large commit, and nothing depends on that. */
#include "sharing/roles.h"
#include "support/fixture.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/types.h>

static atomic_int starts;
static bool refuses;

int __real_sync_file_range(int fd, off_t offset, off_t count, unsigned flags);
int __wrap_sync_file_range(int fd, off_t offset, off_t count, unsigned flags);

int __wrap_sync_file_range(int fd, off_t offset, off_t count, unsigned flags)
{
    starts++;
    errno = EIO;
    return refuses ? -1 : __real_sync_file_range(fd, offset, count, flags);
}

static const struct {
    kvk_durability durability;
    int64_t mib;
    bool refuses, starts;
} cases[] = {{KVK_DURABLE, 3, false, true},
             {KVK_RELAXED, 9, false, true},
             {KVK_DURABLE, 3, true, true},
             {KVK_DURABLE, 1, false, false},
             {KVK_NO_SYNC, 3, false, false}};

START_TEST(only_large_commits_that_sync_start_the_disk_early)
{
    kvk_open_options options = kvk_open_options_init();
    options.durability = cases[_i].durability;
    close_store();
    assert_ok(kvk_open(STORE_PATH, &options, &store));
    refuses = cases[_i].refuses;
    grow("chat", wide_layout(), cases[_i].mib * WIDE_TOKENS_PER_MIB);
    ck_assert_int_eq(starts > 0, cases[_i].starts);
    assert_sound(store);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("write_behind");
    tcase_add_loop_test(add_store_case(suite, "write_behind"),
                        only_large_commits_that_sync_start_the_disk_early, 0, COUNT(cases));
    return suite;
}
