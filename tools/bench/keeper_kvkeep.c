/* kvkeep as a program would use it: every append names its model and its layout. */
#include "keeper_kvkeep.h"

#include <stdio.h>

static session_name name_of(const stream *of)
{
    session_name made;
    (void)snprintf(made.text, sizeof made.text, "s%u", of->number);
    return made;
}

static void *open_store(const path *directory, kvk_durability durability)
{
    kvk_open_options options = kvk_open_options_init();
    options.durability = durability;
    kvk_store *store = NULL;
    must(kvk_open(directory->text, &options, &store));
    return store;
}

kvk_update request_update(request *room, stream *to, const uint8_t *tokens, size_t count)
{
    const shape *of = to->shape;
    room->name = name_of(to);
    room->id = (int32_t)(to->position * 7919 % 128000);
    room->model = (kvk_model){.name = of->name};
    room->layout = (kvk_layout){.layers = room->layers, .layer_count = of->layers};
    room->tensors[0] = (kvk_tensor){"keys", KVK_F16, of->heads, of->head_size};
    room->tensors[1] = (kvk_tensor){"values", KVK_F16, of->heads, of->head_size};
    for (uint32_t i = 0; i < of->layers; i++)
        room->layers[i] = (kvk_layer){.number = i, .tensors = room->tensors, .tensor_count = 2};
    for (size_t i = 0; i < tensor_count(of); i++)
        room->inputs[i] = (kvk_input){.data = tokens + i * of->heads * head_bytes(of),
                                      .token_stride = (ptrdiff_t)token_bytes(of)};
    kvk_update update = kvk_update_init(room->name.text);
    update.model = &room->model;
    update.layout = &room->layout;
    update.tokens = (int64_t)count;
    update.ids = to->has_ids ? &room->id : NULL;
    update.inputs = room->inputs;
    update.input_count = tensor_count(of);
    update.window = to->window;
    stream_advance(to, count);
    return update;
}

static void append(void *self, stream *to, const uint8_t *tokens, size_t count)
{
    request room;
    kvk_update update = request_update(&room, to, tokens, count);
    must(kvk_append(self, &update, NULL));
}

void kvkeep_read(kvk_store *store, const stream *from, void *cache, uint32_t threads,
                 const kvk_arrivals *arrivals)
{
    const shape *of = from->shape;
    size_t line = held_tokens(from) * head_bytes(of);
    kvk_output outputs[2 * MAX_LAYERS];
    for (size_t i = 0; i < tensor_count(of); i++)
        outputs[i] = (kvk_output){.data = (uint8_t *)cache + i * of->heads * line,
                                  .token_stride = (ptrdiff_t)head_bytes(of),
                                  .head_stride = (ptrdiff_t)line,
                                  .rows = (int64_t)held_tokens(from)};
    kvk_read_options options = kvk_read_options_init();
    options.threads = threads;
    kvk_snapshot *snapshot = NULL;
    const kvk_session *session = NULL;
    must(kvk_snapshot_begin(store, &options, &snapshot));
    must(kvk_find(snapshot, name_of(from).text, &session));
    must(arrivals ? kvk_read_in_order(session, NULL, outputs, tensor_count(of), arrivals)
                  : kvk_read(session, NULL, outputs, tensor_count(of)));
    kvk_snapshot_end(snapshot);
}

static void restore(void *self, const stream *from, uint8_t *cache, uint32_t threads)
{
    kvkeep_read(self, from, cache, threads, NULL);
}

static void close_store(void *self)
{
    kvk_close(self);
}

const keeper KVKEEP = {"kvkeep", "kvkeep, 2 threads", open_store, append, restore,
                       NULL,     close_store};
