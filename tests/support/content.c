#include "support/content.h"

#include "support/expect.h"
#include "support/pattern.h"
#include "support/shapes.h"
#include "support/suite.h"

#include <inttypes.h>
#include <stdlib.h>

static uint32_t salt_at(const uint32_t *salts, int64_t position)
{
    return salts ? salts[position] : 0;
}

static kvk_status differs(const kvk_session *session, const char *what, size_t index,
                          int64_t position)
{
    return kvk_fail(CONTENT_DIFFERS, "\"%s\" has wrong %s %zu, at or after position %" PRId64,
                    session->name, what, index, position);
}

static kvk_ranges positions_of(const kvk_session *session, const kvk_layer *layer,
                               const kvk_range *range)
{
    kvk_ranges positions = {0};
    if (range)
        positions.at[positions.count++] = *range;
    else
        assert_ok(kvk_held(session, layer->number, &positions));
    return positions;
}

static bool rows_match(const buffer *actual, const kvk_layer *layer, const kvk_ranges *positions,
                       const uint32_t *salts, arrangement form)
{
    buffer expected = buffer_new(actual->tensor, kvk_ranges_size(positions), form);
    int64_t index = 0;
    for (size_t r = 0; r < positions->count; r++)
        for (int64_t p = positions->at[r].begin; p < positions->at[r].end; p++)
            buffer_fill(&expected, index++, salt_at(salts, p), layer, p);
    bool same = memcmp(actual->memory, expected.memory, expected.size) == 0;
    free(expected.memory);
    return same;
}

kvk_status compare_read(const kvk_session *session, const kvk_layer *layer, const kvk_range *range,
                        const uint32_t *salts, arrangement form)
{
    const kvk_layout read = layer ? (kvk_layout){layer, 1, 0} : session->layout;
    const kvk_layer *end = read.layers + read.layer_count;
    buffer *buffers = allocate(count_tensors(&read) * sizeof *buffers);
    kvk_output *outputs = allocate(count_tensors(&read) * sizeof *outputs);
    size_t count = 0;
    for (const kvk_layer *each = read.layers; each < end; each++) {
        kvk_ranges positions = positions_of(session, each, range);
        for (size_t t = 0; t < each->tensor_count; t++, count++) {
            buffers[count] = buffer_new(&each->tensors[t], kvk_ranges_size(&positions), form);
            outputs[count] = buffer_output(&buffers[count]);
        }
    }
    kvk_status status = layer ? kvk_read_layer(session, layer->number, range, outputs, count)
                              : kvk_read(session, range, outputs, count);
    const buffer *actual = buffers;
    for (const kvk_layer *each = read.layers; status == KVK_OK && each < end; each++) {
        kvk_ranges positions = positions_of(session, each, range);
        for (size_t t = 0; t < each->tensor_count; t++)
            if (!rows_match(actual++, each, &positions, salts, form))
                status = differs(session, "rows in layer", each->number, positions.at[0].begin);
    }
    for (size_t i = 0; i < count; i++)
        free(buffers[i].memory);
    free(outputs);
    free(buffers);
    return status;
}

static bool view_is_aligned(const kvk_view *view, const kvk_tensor *tensor)
{
    uint64_t element = kvk_dtype_bytes(tensor->dtype, 1);
    uint64_t alignment = element ? element : 2; /* a quantised group begins with an f16 */
    if (kvk_row_bytes(tensor) % KVK_VIEW_ALIGNMENT == 0)
        alignment = KVK_VIEW_ALIGNMENT;
    return (uintptr_t)view->data % alignment == 0;
}

static kvk_status compare_views_in(const kvk_session *session, const kvk_layer *layer,
                                   size_t tensor, kvk_range range, const uint32_t *salts)
{
    const kvk_tensor *viewed = &layer->tensors[tensor];
    kvk_view view;
    for (int64_t position = range.begin; position < range.end; position = view.positions.end) {
        CHECKED(kvk_view_rows(session, layer->number, tensor, position, &view));
        if (view.positions.begin != position || view.positions.end <= position ||
            view.positions.end > range.end)
            return differs(session, "bounds for a view of layer", layer->number, position);
        if (!view_is_aligned(&view, viewed))
            return differs(session, "alignment for a view of layer", layer->number, position);
        buffer actual = {.memory = (uint8_t *)view.data, .tensor = viewed};
        if (!rows_match(&actual, layer, &(kvk_ranges){1, {view.positions}}, salts, TOKEN_MAJOR))
            return differs(session, "rows in a view of layer", layer->number, position);
    }
    return KVK_OK;
}

kvk_status compare_views(const kvk_session *session, const kvk_layer *layer, const uint32_t *salts)
{
    kvk_ranges held = positions_of(session, layer, NULL);
    for (size_t t = 0; t < layer->tensor_count; t++)
        for (size_t r = 0; r < held.count; r++)
            CHECKED(compare_views_in(session, layer, t, held.at[r], salts));
    return KVK_OK;
}

static kvk_status compare_layer(const kvk_session *session, const kvk_layer *layer,
                                const uint32_t *salts)
{
    if (!layer->tensor_count)
        return KVK_OK;
    kvk_ranges held = positions_of(session, layer, NULL);
    int64_t stride = 1 + 2 * MIB / layer_token_bytes(layer);
    for (size_t r = 0; r < held.count; r++)
        for (int64_t p = held.at[r].begin; p < held.at[r].end; p += stride) {
            kvk_range piece = {p, p + stride < held.at[r].end ? p + stride : held.at[r].end};
            CHECKED(compare_read(session, layer, &piece, salts, TOKEN_MAJOR));
        }
    return KVK_OK;
}

static kvk_status compare_numbers(const kvk_session *session, kvk_part part, const uint32_t *salts)
{
    const kvk_ranges *kept = &session->history.kept;
    bool ids = part == KVK_PART_IDS;
    uint32_t width = ids ? 1 : session->layout.coords;
    int32_t *numbers = allocate((size_t)kvk_ranges_size(kept) * width * sizeof *numbers);
    kvk_status status = (ids ? kvk_read_ids : kvk_read_coords)(session, NULL, numbers);
    const int32_t *next = numbers;
    for (size_t r = 0; r < kept->count; r++)
        for (int64_t p = kept->at[r].begin; status == KVK_OK && p < kept->at[r].end; p++)
            for (uint32_t axis = 0; axis < width; axis++) {
                uint32_t salt = salt_at(salts, p);
                if (*next++ != (ids ? pattern_id(salt, p) : pattern_coord(salt, p, axis)))
                    status = differs(session, ids ? "id" : "coordinate", axis, p);
            }
    free(numbers);
    return status;
}

static kvk_status compare_state(const kvk_session *session, size_t index, uint32_t salt)
{
    uint64_t size = kvk_state_bytes(state_at(&session->layout, index));
    uint8_t *actual = allocate(size);
    uint8_t *expected = allocate(size);
    pattern_state(salt, index, session->state_position, (kvk_range){0, (int64_t)size}, expected);
    kvk_status status = kvk_read_state(session, index, NULL, actual);
    if (status == KVK_OK && memcmp(actual, expected, size) != 0)
        status = differs(session, "bytes in state tensor", index, session->state_position);
    free(expected);
    free(actual);
    return status;
}

kvk_status compare_content(const kvk_session *session, const uint32_t *salts, uint32_t state_salt)
{
    for (size_t i = 0; i < session->layout.layer_count; i++)
        CHECKED(compare_layer(session, &session->layout.layers[i], salts));
    if (session->has_ids)
        CHECKED(compare_numbers(session, KVK_PART_IDS, salts));
    if (session->layout.coords)
        CHECKED(compare_numbers(session, KVK_PART_COORDS, salts));
    for (size_t i = 0; session->state_position && i < session->state_count; i++)
        CHECKED(compare_state(session, i, state_salt));
    return KVK_OK;
}
