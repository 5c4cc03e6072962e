/* Erasing parts of records needs room, which a full disk has only once something is erased. */
#include "storage/blocks/shed.h"
#include "support/fixture.h"
#include "system/confine.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static void fill_disk(void)
{
    static const char zeros[4 * KIB];
    int filler = open("filler", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    while (write(filler, zeros, sizeof zeros) > 0)
        continue;
    assert_equal(errno, ENOSPC);
    close(filler);
}

/* With 32 tokens every record is rewritten and none deleted. With 100, most are deleted. */
START_TEST(rows_are_shed_on_a_full_disk)
{
    int64_t tokens = _i ? 100 : 32, kept = 10;
    assert_call(mkdir("disk", 0700) == 0);
    mount_privately("tmpfs", "disk", "tmpfs", 0, "size=32m");
    assert_call(chdir("disk") == 0);
    reopen_store();
    shape deep = {0};
    const kvk_layout *layout = shape_add_attention(&deep, 32, KVK_F16, 8, 128);
    grow("whole", layout, tokens);
    assert_ok(kvk_fork(store, "whole", "end", KVK_UNSET, NULL, NULL));
    assert_ok(kvk_trim(store, "end", kept, KVK_UNSET, NULL));
    assert_ok(kvk_delete(store, (const char *[]){"whole"}, 1));
    ck_assert_int_ge((int64_t)usage_of(store).live_bytes, tokens * token_bytes(layout));

    fill_disk();
    assert_ok(shed_unheld_rows(store));
    ck_assert_int_lt((int64_t)usage_of(store).live_bytes, (kept + 1) * token_bytes(layout));
    assert_intact("end");
    assert_sound(store);
    close_store();
    assert_call(chdir("..") == 0);
    unmount("disk");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("shedding");
    tcase_add_loop_test(add_store_case(suite, "shedding"), rows_are_shed_on_a_full_disk, 0, 2);
    return suite;
}
