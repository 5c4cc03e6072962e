#include "roles.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

const kvk_layout *wide_layout(void)
{
    static const kvk_tensor tensor = {"keys", KVK_U8, 1, MIB / WIDE_TOKENS_PER_MIB};
    static const kvk_layer layer = {.tensors = &tensor, .tensor_count = 1};
    static const kvk_layout layout = {.layers = &layer, .layer_count = 1};
    return &layout;
}

kvk_status reopen_as(kvk_access access, int64_t timeout_ms)
{
    kvk_open_options options = kvk_open_options_init();
    options.access = access;
    options.durability = KVK_NO_SYNC;
    options.timeout_ms = timeout_ms;
    close_store();
    return kvk_open(STORE_PATH, &options, &store);
}

void reopen_with_small_map(void)
{
    close_store();
    int64_t data = file_size(DATA_PATH);
    limit_address_space(data + 2 * SMALL_MAP_ROOM - MIB);
    reopen_store();
    limit_address_space(NO_LIMIT);
    assert_that(map_bytes(store) <= data + SMALL_MAP_ROOM, "the map is not small");
}

kvk_status append_one(const char *name)
{
    int64_t first = has_session(store, name) ? describe(store, name).position : 0;
    batch *token = batch_new(
        (batch_plan){.session = name, .layout = &plain_layout, .first = first, .tokens = 1});
    kvk_status status = kvk_append(store, &token->update, NULL);
    batch_free(token);
    return status;
}

void churn(int64_t mib)
{
    for (int64_t tokens = 0; tokens < mib * WIDE_TOKENS_PER_MIB; tokens += 4)
        grow_under("chat", wide_layout(), 4, 8, KVK_UNSET);
}

const char *naming(pid_t pid)
{
    static char text[32];
    snprintf(text, sizeof text, "process %d ", pid);
    return text;
}

void hold_snapshots(peer parent, int64_t snapshots)
{
    assert_ok(reopen_as(KVK_INSPECT, KVK_UNSET));
    int64_t revision = describe(store, "chat").revision;
    kvk_snapshot *last = NULL;
    for (int64_t i = 0; i < snapshots; i++)
        last = begin_snapshot(store);
    ask(parent, 0);
    if (!last)
        return;
    const kvk_session *session = find_session(last, "chat");
    assert_equal(session->revision, revision);
    assert_ok(compare_content(session, NULL, 0));
}

static _Thread_local peer listener;

static verdict pause_before_meta_write(system_call call)
{
    if (call == CALL_META_WRITE)
        ask(listener, 0);
    return (verdict){0};
}

void pause_in_commit(peer parent, int64_t unused)
{
    (void)unused;
    if (parent.pid != getpid())
        reopen_store();
    listener = parent;
    intercept(pause_before_meta_write);
    assert_ok(append_one("chat"));
    intercept(NULL);
}

void append_to_other(peer parent, int64_t unused)
{
    (void)unused;
    if (parent.pid != getpid())
        reopen_store();
    assert_ok(append_one("other"));
}

static size_t list_other_processes(kvk_process *first)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_process *const *processes = NULL;
    size_t count = 0;
    assert_ok(kvk_list_processes(snapshot, &processes, &count));
    if (count > 0)
        *first = *processes[0];
    kvk_snapshot_end(snapshot);
    return count;
}

kvk_process the_other_process(void)
{
    kvk_process other = {0};
    assert_equal(list_other_processes(&other), 1);
    return other;
}

size_t count_other_processes(void)
{
    kvk_process first;
    return list_other_processes(&first);
}
