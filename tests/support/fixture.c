#include "support/fixture.h"

kvk_store *store;

void close_store(void)
{
    kvk_close(store);
    store = NULL;
}

void reopen_store(void)
{
    close_store();
    store = open_store(STORE_PATH);
}

static void verify_and_close(void)
{
    if (store)
        assert_sound(store);
    close_store();
}

TCase *add_store_case(Suite *suite, const char *name)
{
    TCase *tests = add_case(suite, name);
    tcase_add_checked_fixture(tests, reopen_store, verify_and_close);
    return tests;
}
