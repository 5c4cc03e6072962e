/* The rotation of a state's rows, as a field of its model. */
#include "base/fields.h"
#include "ggml/mapping.h"

#include <stdio.h>

/* The sizes for K and V: of the first section, of the window and of the indexer. */
#define FORM "%" PRIu32 "/%" PRIu32 ", window %" PRIu32 "/%" PRIu32 ", indexer %" PRIu32 "/%" PRIu32
#define DIGITS "0123456789"

enum {
    SIZES = 6
};

kvg_rotation_text kvg_rotation(const kvg_state *state, const char *unstated)
{
    static const uint32_t none[2];
    const uint32_t *first = state->sections[0].rotation;
    const uint32_t *window = state->section_count > 1 ? state->sections[1].rotation : none;
    const uint32_t *indexer = state->sections[0].indexer_rotation;
    kvg_rotation_text rotation = {""};
    if (first[0] || first[1] || window[0] || window[1] || indexer[0] || indexer[1])
        (void)snprintf(rotation.text, sizeof rotation.text, FORM, first[0], first[1], window[0],
                       window[1], indexer[0], indexer[1]);
    else if (kvg_is_quantised(state) || state->sections[0].indexer_layers > 0)
        (void)snprintf(rotation.text, sizeof rotation.text, "%s",
                       state->version >= KVG_ROTATION_VERSION ? KVG_UNROTATED : unstated);
    return rotation;
}

/* Whether `text` is what kvg_rotation() makes of the sizes that it names. */
static bool take_sizes(kvg_state *state, const char *text)
{
    uint32_t *pairs[] = {state->sections[0].rotation, state->sections[1].rotation,
                         state->sections[0].indexer_rotation};
    const char *next = text;
    for (size_t i = 0; i < SIZES; i++) {
        char *end = NULL;
        pairs[i / 2][i % 2] = (uint32_t)strtoul(next + strcspn(next, DIGITS), &end, 10);
        next = end;
    }
    return strcmp(kvg_rotation(state, "").text, text) == 0;
}

kvk_status kvg_set_version(kvg_state *state, const kvk_model *identity, uint32_t saved,
                           uint32_t version)
{
    const char *text = kvf_field_text(identity->fields, identity->field_count, KVG_ROTATION);
    state->version = KVG_ROTATION_VERSION;
    bool known = take_sizes(state, text);
    state->version = version;
    if (version >= KVG_ROTATION_VERSION && !known)
        return FAIL(KVK_UNSUPPORTED,
                    "a slot of version %" PRIu32 " states how its rows are rotated, which the "
                    "llama.cpp that computed these did not tell; export it as version %" PRIu32,
                    version, saved);
    if (version < KVG_ROTATION_VERSION && saved >= KVG_ROTATION_VERSION && text[0] != '\0')
        return FAIL(KVK_UNSUPPORTED,
                    "a slot of version %" PRIu32 " cannot state that its rows have the rotation "
                    "\"%s\", and a server would assume its own; export it as version %" PRIu32,
                    version, text, saved);
    return KVK_OK;
}
