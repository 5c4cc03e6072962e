#include "conversation.h"

typedef struct described {
    kvk_tensor tensor;
    kvk_layer layer;
    kvk_layout layout;
    kvk_prompt prompt;
    int32_t ids[CONVERSATION_TOKENS];
} described;

static kvk_base resume(kvk_store *store, const conversation *of, described *room)
{
    static const kvk_model model = {.name = "bench"};
    uint64_t state = of->number;
    room->ids[0] = (int32_t)of->number;
    for (int64_t i = 1; i < of->tokens; i++)
        room->ids[i] = (int32_t)(random_next(&state) % 50000);
    room->tensor = (kvk_tensor){"keys", KVK_U8, 1, of->token_bytes};
    room->layer = (kvk_layer){.tensors = &room->tensor, .tensor_count = 1};
    room->layout = (kvk_layout){.layers = &room->layer, .layer_count = 1};
    room->prompt = kvk_prompt_init(&model, room->ids, of->tokens);
    room->prompt.layout = &room->layout;
    room->prompt.session = of->name;
    kvk_snapshot *snapshot = NULL;
    const kvk_reuse *reuse = NULL;
    must(kvk_resume(store, &room->prompt, NULL, &snapshot, &reuse));
    kvk_base base = reuse->base;
    kvk_snapshot_end(snapshot);
    return base;
}

kvk_change conversation_save(kvk_store *store, const conversation *of)
{
    static uint8_t rows[32 * MIB];
    if (of->tokens > CONVERSATION_TOKENS || (size_t)of->tokens * of->token_bytes > sizeof rows)
        die("a conversation is too long");
    described room;
    kvk_base base = resume(store, of, &room);
    kvk_update update = kvk_update_init(NULL);
    update.tokens = of->tokens - base.position;
    update.inputs = &(kvk_input){.data = rows};
    update.input_count = 1;
    update.flags = of->flags;
    kvk_change change;
    must(kvk_save(store, &room.prompt, &base, &update, &change));
    return change;
}

double conversation_resume(kvk_store *store, const conversation *of)
{
    described room;
    double start = seconds_now();
    if (resume(store, of, &room).position != of->tokens - 1)
        die("a resume has the wrong length");
    return seconds_now() - start;
}

void conversations_save(kvk_store *store, conversation first, size_t count)
{
    for (size_t i = 0; i < count; i++, first.number++)
        conversation_save(store, &first);
}
