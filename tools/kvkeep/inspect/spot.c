#include "kvkeep/inspect/spot.h"

#include "kvkeep/inspect/figures.h"

spot spot_in_rows(const kvk_layer *layer, size_t tensor, int64_t position, uint64_t index)
{
    const kvk_tensor *described = &layer->tensors[tensor];
    uint64_t heads = index / described->head_size;
    return (spot){.tensor = described->name,
                  .layer = layer->number,
                  .position = position + (int64_t)(heads / described->heads),
                  .head = (uint32_t)(heads % described->heads),
                  .element = index % described->head_size};
}

spot spot_in_state(const kvk_session *session, const kvk_layer *layer, size_t state, uint64_t index)
{
    return (spot){.tensor = layer->states[state].name,
                  .layer = layer->number,
                  .state = true,
                  .position = session->state_position - 1,
                  .element = index};
}

bool spot_is_before(const spot *one, const spot *other)
{
    if (!one->tensor || !other->tensor)
        return one->tensor != NULL;
    if (one->position != other->position)
        return one->position < other->position;
    return !one->state && other->state;
}

json_t *spot_json(const spot *at)
{
    if (!at->tensor)
        return json_null();
    return json_pack("{sI sI ss so sI}", "position", (json_int_t)at->position, "layer",
                     (json_int_t)at->layer, "tensor", at->tensor, "head",
                     at->state ? json_null() : json_integer(at->head), "element",
                     (json_int_t)at->element);
}

json_t *spot_position_json(const spot *at)
{
    return at->tensor ? json_integer(at->position) : json_null();
}

phrase spot_describe(const json_t *at)
{
    phrase words = {""};
    bool state = !figure_given(at, "head");
    phrase_add(&words, "position %s%s, layer %s, %s%s", figure(at, "position").text,
               state ? " or before" : "", figure(at, "layer").text, state ? "state " : "",
               figure(at, "tensor").text);
    if (!state)
        phrase_add(&words, ", head %s", figure(at, "head").text);
    phrase_add(&words, ", element %s", figure(at, "element").text);
    return words;
}
