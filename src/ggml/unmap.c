/* From a session's layout and notes back to the state that it was made of. */
#include "base/fields.h"
#include "base/sizes.h"
#include "ggml/mapping.h"
#include "ggml/types.h"

static kvk_status fail_foreign(void)
{
    return FAIL(KVK_UNSUPPORTED, "the session did not come from llama.cpp, which could not read "
                                 "it; export it as safetensors");
}

static bool is_indexer(const kvk_layer *layer)
{
    return layer->tensor_count > 0 && strcmp(layer->tensors[0].name, KVG_INDEX_KEYS) == 0;
}

/* How many of a layer's states are R and S. A third is P. */
static size_t own_states(const kvk_layer *layer)
{
    size_t count = layer->state_count;
    return count - (count > 0 && strcmp(layer->states[count - 1].name, KVG_EMBEDDING_CONV) == 0);
}

static kvk_status read_notes(const kvk_model *identity, const kvk_layout *layout, kvg_state *state,
                             const char **sections)
{
    const kvk_field *notes = identity->notes;
    int64_t attention = kvf_field_number(notes, identity->note_count, KVG_ATTENTION_SECTIONS);
    int64_t recurrent = kvf_field_number(notes, identity->note_count, KVG_RECURRENT_LAYERS);
    *sections = kvf_field_text(notes, identity->note_count, KVG_LAYER_SECTIONS);
    if (strlen(*sections) != layout->layer_count || attention < 0 ||
        attention >= KVG_MAX_SECTIONS || recurrent < 0 || recurrent > KVK_MAX_LAYERS ||
        (layout->coords != 1 && layout->coords != 3))
        return fail_foreign();
    *state = (kvg_state){
        .version = KVG_FIRST_VERSION, .coords = layout->coords, .section_count = (size_t)attention};
    for (size_t i = 0; i < layout->layer_count; i++) {
        const kvk_layer *layer = &layout->layers[i];
        int section = (*sections)[i] - '0';
        bool attends = section >= 0 && section < attention;
        if (attends != (layer->tensor_count > 0) || layer->tensor_count > 2 ||
            own_states(layer) > (recurrent > 0 ? 2 : 0) ||
            (layer->state_count > 0 && own_states(layer) == 0) ||
            (layer->sliding && section != 1) ||
            (is_indexer(layer) ? section != 0 : state->sections[0].indexer_layers > 0))
            return fail_foreign();
        if (is_indexer(layer))
            state->sections[0].indexer_layers++;
        else if (attends)
            state->sections[section].layers++;
    }
    if (recurrent > 0)
        state->sections[state->section_count++] =
            (kvg_section){.recurrent = true, .layers = (uint32_t)recurrent};
    return KVK_OK;
}

static kvk_status set_tensor(kvg_state *state, kvg_place place, kvk_dtype dtype, uint64_t bytes)
{
    int32_t type = kvg_type_of(dtype);
    state->sections[place.section].tensors[place.tensor] =
        (kvg_tensor){.type = type, .row_bytes = bytes};
    return type < 0 ? fail_foreign() : KVK_OK;
}

static kvk_status place_tensors(const kvk_layout *layout, const char *sections, kvg_state *state,
                                kvg_place *places)
{
    enum {
        INDEXER = KVG_MAX_SECTIONS
    };
    size_t taken[INDEXER + 1] = {0};
    const kvk_layer *first[INDEXER + 1] = {0};
    for (size_t i = 0; i < layout->layer_count; i++) {
        const kvk_layer *layer = &layout->layers[i];
        if (layer->tensor_count == 0)
            continue;
        size_t s = (size_t)(sections[i] - '0'), kind = is_indexer(layer) ? INDEXER : s;
        kvg_section *section = &state->sections[s];
        first[kind] = first[kind] ? first[kind] : layer;
        if (layer->tensor_count != first[kind]->tensor_count ||
            layer->window != first[kind]->window || layer->sinks != 0)
            return fail_foreign();
        size_t index = taken[kind]++ + (kind == INDEXER ? kvg_own_tensors(section) : 0);
        size_t layers = kind == INDEXER ? section->indexer_layers : section->layers;
        for (size_t t = 0; t < layer->tensor_count; t++, places++) {
            *places = (kvg_place){s, index + t * layers, layer};
            TRY(set_tensor(state, *places, layer->tensors[t].dtype,
                           kvk_row_bytes(&layer->tensors[t])));
            section->tensor_count++;
            section->extra_count += kind == INDEXER;
        }
    }
    return KVK_OK;
}

static kvk_status place_embedding(kvg_state *state, const kvk_layer *layer, size_t index,
                                  kvg_place *place)
{
    kvg_section *section = &state->sections[state->section_count - 1];
    const kvk_state_tensor *tensor = &layer->states[layer->state_count - 1];
    *place = (kvg_place){state->section_count - 1, section->tensor_count++, layer};
    section->extra_count++;
    TRY(set_tensor(state, *place, tensor->dtype, kvk_state_bytes(tensor)));
    section->tensors[place->tensor].layer = (uint32_t)index;
    return KVK_OK;
}

/* An R or an S that the layout lacks has no bytes, and the type of the other. */
static kvk_status place_states(const kvk_layout *layout, kvg_state *state, kvg_place *places)
{
    size_t s = state->section_count - 1, count = 0;
    for (size_t i = 0; i < layout->layer_count; i++)
        count += layout->layers[i].state_count > 0;
    if (count == 0 || count > state->sections[s].layers)
        return fail_foreign();
    state->sections[s].tensor_count = 2 * count;
    for (size_t i = 0, index = 0; i < layout->layer_count; i++) {
        const kvk_layer *layer = &layout->layers[i];
        for (size_t t = 0; t < own_states(layer); t++, places++) {
            const kvk_state_tensor *tensor = &layer->states[t];
            bool is_s = own_states(layer) == 2 ? t == 1 : strcmp(tensor->name, KVG_CONV) != 0;
            *places = (kvg_place){s, is_s ? count + index : index, layer};
            TRY(set_tensor(state, *places, tensor->dtype, kvk_state_bytes(tensor)));
            if (own_states(layer) == 1)
                TRY(set_tensor(state, (kvg_place){s, is_s ? index : count + index, layer},
                               tensor->dtype, 0));
        }
        if (own_states(layer) < layer->state_count)
            TRY(place_embedding(state, layer, index, places++));
        index += layer->state_count > 0;
    }
    return KVK_OK;
}

kvk_status kvg_unmap(const kvk_model *identity, const kvk_layout *layout, arena *memory,
                     kvg_state *state, kvg_mapping *mapping)
{
    const char *sections = NULL;
    TRY(read_notes(identity, layout, state, &sections));
    for (size_t s = 0; s < state->section_count; s++) {
        kvg_section *section = &state->sections[s];
        section->tensors =
            arena_alloc(memory, section->layers + section->indexer_layers, 3 * sizeof(kvg_tensor));
        if (!section->tensors)
            return FAIL_MEMORY();
    }
    size_t tensors = kvf_tensor_count(layout), states = kvf_state_count(layout);
    kvg_place *places = arena_alloc(memory, tensors + states, sizeof *places);
    if (!places)
        return FAIL_MEMORY();
    *mapping = (kvg_mapping){*layout, places, tensors, places + tensors, states};
    TRY(place_tensors(layout, sections, state, places));
    TRY(kvg_check_unconverted(identity, mapping));
    return kvg_recurs(state) ? place_states(layout, state, places + tensors) : KVK_OK;
}
