/* The model under which a state is filed. */
#include "base/fields.h"
#include "ggml/mapping.h"
#include "ggml/types.h"

#include <stdio.h>

#define CACHE_TYPES "cache_types"

typedef struct field_list {
    arena *memory;
    kvk_field *at;
    size_t count;
} field_list;

static kvk_status add(field_list *list, const char *key, const char *value)
{
    kvk_field field = {arena_string(list->memory, key), arena_string(list->memory, value)};
    if (!list->at || !field.key || !field.value)
        return FAIL_MEMORY();
    list->at[list->count++] = field;
    return KVK_OK;
}

static kvk_status add_number(field_list *list, const char *key, size_t number)
{
    char text[24];
    (void)snprintf(text, sizeof text, "%zu", number);
    return add(list, key, text);
}

typedef struct cache_types {
    char text[40];
} cache_types;

static cache_types cache_types_of(const kvg_mapping *mapping)
{
    const kvk_layer *layer = mapping->tensor_count > 0 ? mapping->tensors[0].layer : NULL;
    cache_types types = {"none"};
    if (layer)
        (void)snprintf(types.text, sizeof types.text, "%s/%s",
                       kvk_dtype_name(layer->tensors[0].dtype),
                       layer->tensor_count > 1 ? kvk_dtype_name(layer->tensors[1].dtype) : "none");
    return types;
}

kvk_status kvg_check_unconverted(const kvk_model *identity, const kvg_mapping *mapping)
{
    const char *computed = kvf_field_text(identity->fields, identity->field_count, CACHE_TYPES);
    cache_types stored = cache_types_of(mapping);
    if (computed[0] == '\0' || strcmp(computed, stored.text) == 0)
        return KVK_OK;
    return FAIL(KVK_UNSUPPORTED,
                "the session was computed as %s and converted to %s, which llama.cpp may rotate "
                "differently; convert it back first",
                computed, stored.text);
}

static kvk_status add_sections(field_list *list, const kvg_state *state, const kvg_mapping *mapping)
{
    char sections[KVK_MAX_LAYERS + 1] = {0};
    memset(sections, '-', mapping->layout.layer_count);
    for (size_t i = 0; i < mapping->tensor_count; i++)
        sections[mapping->tensors[i].layer - mapping->layout.layers] =
            (char)('0' + mapping->tensors[i].section);
    const kvg_section *last = &state->sections[state->section_count - 1];
    TRY(add(list, KVG_LAYER_SECTIONS, sections));
    TRY(add_number(list, KVG_ATTENTION_SECTIONS, state->section_count - last->recurrent));
    return add_number(list, KVG_RECURRENT_LAYERS, last->recurrent ? last->layers : 0);
}

kvk_status kvg_identify(const kvg_state *state, const kvg_mapping *mapping, const kvg_model *model,
                        const char *weights, const kvk_field *fields, size_t field_count,
                        arena *memory, kvk_model *identity)
{
    field_list all = {memory, arena_alloc(memory, 3 + field_count, sizeof(kvk_field)), 0};
    field_list notes = {memory, arena_alloc(memory, 3, sizeof(kvk_field)), 0};
    if (model)
        TRY(add(&all, "architecture", model->architecture));
    if (weights)
        TRY(add(&all, "weights", weights));
    TRY(add(&all, CACHE_TYPES, cache_types_of(mapping).text));
    for (size_t i = 0; i < field_count; i++)
        TRY(add(&all, fields[i].key, fields[i].value));
    TRY(add_sections(&notes, state, mapping));
    const char *name = arena_string(memory, model ? model->name : "");
    if (!name)
        return FAIL_MEMORY();
    *identity = (kvk_model){name, all.at, all.count, notes.at, notes.count};
    return KVK_OK;
}

bool kvg_is_quantised(const kvg_state *state)
{
    for (size_t s = 0; s < state->section_count; s++)
        for (size_t t = 0; t < state->sections[s].tensor_count; t++)
            if (kvg_element_bytes(kvg_dtype_of(state->sections[s].tensors[t].type)) == 0)
                return true;
    return false;
}
