/* kvkeep as a program would use it: every append names its model and its layout. */
#include "keeper.h"

#include <stdio.h>

typedef struct name {
    char text[16];
} name;

static name name_of(const stream *of)
{
    name made;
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

static void append(void *self, stream *to, const uint8_t *tokens, size_t count)
{
    const shape *of = to->shape;
    const kvk_tensor tensors[] = {{"keys", KVK_F16, of->heads, of->head_size},
                                  {"values", KVK_F16, of->heads, of->head_size}};
    kvk_layer layers[MAX_LAYERS];
    kvk_input inputs[2 * MAX_LAYERS];
    for (uint32_t i = 0; i < of->layers; i++)
        layers[i] = (kvk_layer){.number = i, .tensors = tensors, .tensor_count = 2};
    for (size_t i = 0; i < tensor_count(of); i++)
        inputs[i] = (kvk_input){.data = tokens + i * of->heads * head_bytes(of),
                                .token_stride = (ptrdiff_t)token_bytes(of)};
    name session = name_of(to);
    kvk_update update = kvk_update_init(session.text);
    update.model = &(kvk_model){.name = of->name};
    update.layout = &(kvk_layout){.layers = layers, .layer_count = of->layers};
    update.tokens = (int64_t)count;
    update.inputs = inputs;
    update.input_count = tensor_count(of);
    update.window = to->window;
    must(kvk_append(self, &update, NULL));
    stream_advance(to, count);
}

static void restore(void *self, const stream *from, void *cache)
{
    const shape *of = from->shape;
    size_t line = (size_t)(from->position - from->first) * head_bytes(of);
    kvk_output outputs[2 * MAX_LAYERS];
    for (size_t i = 0; i < tensor_count(of); i++)
        outputs[i] = (kvk_output){.data = (uint8_t *)cache + i * of->heads * line,
                                  .token_stride = (ptrdiff_t)head_bytes(of),
                                  .head_stride = (ptrdiff_t)line};
    kvk_snapshot *snapshot = NULL;
    const kvk_session *session = NULL;
    must(kvk_snapshot_begin(self, NULL, &snapshot));
    must(kvk_find(snapshot, name_of(from).text, &session));
    must(kvk_read(session, NULL, outputs, tensor_count(of)));
    kvk_snapshot_end(snapshot);
}

static void close_store(void *self)
{
    kvk_close(self);
}

const keeper KVKEEP = {"kvkeep", open_store, append, restore, close_store};
