#include "support/stores.h"

kvk_store *open_store(const char *path)
{
    kvk_open_options options = kvk_open_options_init();
    options.durability = KVK_NO_SYNC;
    kvk_store *handle = NULL;
    assert_ok(kvk_open(path, &options, &handle));
    return handle;
}

kvk_snapshot *begin_snapshot(kvk_store *handle)
{
    kvk_snapshot *snapshot = NULL;
    assert_ok(kvk_snapshot_begin(handle, NULL, &snapshot));
    return snapshot;
}

const kvk_session *find_session(kvk_snapshot *snapshot, const char *name)
{
    const kvk_session *session = NULL;
    assert_ok(kvk_find(snapshot, name, &session));
    return session;
}

bool has_session(kvk_store *handle, const char *name)
{
    kvk_snapshot *snapshot = begin_snapshot(handle);
    const kvk_session *session = NULL;
    kvk_status status = kvk_find(snapshot, name, &session);
    assert_that(status == KVK_OK || status == KVK_NOT_FOUND, "%s", kvk_error());
    kvk_snapshot_end(snapshot);
    return status == KVK_OK;
}

kvk_usage usage_of(kvk_store *handle)
{
    kvk_snapshot *snapshot = begin_snapshot(handle);
    const kvk_usage *usage = NULL;
    assert_ok(kvk_store_usage(snapshot, &usage));
    kvk_usage copy = *usage;
    kvk_snapshot_end(snapshot);
    return copy;
}

kvk_session describe(kvk_store *handle, const char *name)
{
    kvk_snapshot *snapshot = begin_snapshot(handle);
    kvk_session copy = *find_session(snapshot, name);
    kvk_snapshot_end(snapshot);
    copy.name = copy.model.name = NULL;
    copy.model.fields = copy.model.notes = NULL;
    copy.layout.layers = NULL;
    return copy;
}

static void fail_on_problem(void *context, const char *session, const char *message)
{
    fail_at(*(const place *)context, "verify found a problem in %s: %s",
            session ? session : "the store", message);
}

void expect_sound(place at, kvk_store *handle)
{
    kvk_verify_options options = kvk_verify_options_init();
    options.problem = fail_on_problem;
    options.context = &at;
    if (kvk_verify(handle, &options) != KVK_OK)
        fail_at(at, "verify failed: %s", kvk_error());
}

void expect_holds(place at, kvk_store *handle, const char *name, uint32_t layer, const char *text)
{
    kvk_snapshot *snapshot = begin_snapshot(handle);
    kvk_ranges held;
    assert_ok(kvk_held(find_session(snapshot, name), layer, &held));
    expect_ranges(at, &held, text);
    kvk_snapshot_end(snapshot);
}
