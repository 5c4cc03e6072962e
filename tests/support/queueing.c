#include "support/queueing.h"

kvk_writer *open_writer(int64_t memory, int64_t delay_ms)
{
    kvk_writer_options options = kvk_writer_options_init();
    options.memory = (uint64_t)memory;
    options.delay_ms = delay_ms;
    kvk_writer *writer = NULL;
    assert_ok(kvk_writer_open(store, &options, &writer));
    return writer;
}

kvk_status queue_tokens(kvk_writer *writer, const char *name, const kvk_layout *layout,
                        int64_t first, int64_t tokens)
{
    batch *made = batch_new((batch_plan){name, layout, first, .tokens = tokens});
    made->update.expect_position = first;
    kvk_status status = kvk_writer_append(writer, &made->update);
    batch_free(made);
    return status;
}

void queue_each(kvk_writer *writer, const char *name, const kvk_layout *layout, int64_t first,
                int64_t end)
{
    for (int64_t position = first; position < end; position++)
        assert_ok(queue_tokens(writer, name, layout, position, 1));
}

int64_t position_of(const char *name)
{
    return has_session(store, name) ? describe(store, name).position : 0;
}
