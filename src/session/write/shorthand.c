/* The public functions that are one update each. */
#include "base/arguments.h"

kvk_status kvk_append(kvk_store *store, const kvk_update *update, kvk_change *change)
{
    REQUIRE(update);
    return kvk_append_many(store, update, 1, change);
}

kvk_status kvk_append_vector(kvk_store *store, const char *session, const double *key,
                             size_t key_length, const double *value, size_t value_length,
                             int64_t window, kvk_change *change)
{
    if (key_length != value_length)
        return FAIL(
            KVK_INVALID,
            "the key has length %zu and the value %zu, but they must have the same dimension",
            key_length, value_length);
    if (key_length == 0)
        return FAIL(KVK_INVALID, "the key and the value are empty; give at least one number");
    if (key_length > KVK_MAX_ROW_BYTES / (2 * sizeof *key))
        return FAIL(KVK_LIMIT, "the key and the value are past the limit of %d bytes",
                    KVK_MAX_ROW_BYTES);
    REQUIRE(key);
    REQUIRE(value);
    const kvk_tensor tensors[] = {{"keys", KVK_F64, 1, (uint32_t)key_length},
                                  {"values", KVK_F64, 1, (uint32_t)value_length}};
    const kvk_layer layer = {.tensors = tensors, .tensor_count = 2};
    const kvk_layout layout = {.layers = &layer, .layer_count = 1};
    const kvk_input inputs[] = {{.data = key}, {.data = value}};
    kvk_update update = kvk_update_init(session);
    update.layout = &layout;
    update.tokens = 1;
    update.inputs = inputs;
    update.input_count = 2;
    update.window = window;
    return kvk_append(store, &update, change);
}

kvk_status kvk_trim(kvk_store *store, const char *session, int64_t keep, int64_t sinks,
                    kvk_change *change)
{
    if (keep <= 0)
        return FAIL(KVK_INVALID,
                    "cannot keep %" PRId64 " tokens: the window must be above 0; to empty a "
                    "session, rewind it to 0",
                    keep);
    kvk_update update = kvk_update_init(session);
    update.window = keep;
    update.sinks = sinks;
    return kvk_append(store, &update, change);
}

kvk_status kvk_rewind(kvk_store *store, const char *session, int64_t position, kvk_change *change)
{
    if (position < 0)
        return FAIL(KVK_INVALID, "cannot rewind to %" PRId64 ": a position is 0 or more", position);
    kvk_update update = kvk_update_init(session);
    update.rewind_to = position;
    return kvk_append(store, &update, change);
}
