#include "storage/blocks/rows.h"

kvk_status rows_view(lane_place *place, const lane_layer *member, size_t tensor, kvk_range wanted,
                     bool checked, kvk_view *view)
{
    const index_entry *entry = &place->entry;
    block_record record;
    if (wanted.begin < entry->positions.begin || wanted.begin >= entry->positions.end)
        TRY(lane_find_entry(place, wanted, member));
    TRY(lane_find_record(place, wanted, member, &record));
    kvk_range stored = range_shift(record.rows, entry->origin);
    size_t index = (size_t)(member - record.group.layers);
    const uint8_t *section = record_sections(&record);
    for (size_t i = 0; i < index; i++)
        section = record_next_section(&record, i, section);
    if (checked && !record_layer_is_sound(&record, index, section))
        return record_fail_damaged(&place->session->shape, place->lane, member, stored);
    view->positions = range_overlap(range_overlap(wanted, stored), entry->positions);
    view->data = record_row(&record, index, section, tensor, wanted.begin - entry->origin);
    assert(view->positions.begin == wanted.begin && range_size(view->positions) > 0);
    return KVK_OK;
}

kvk_status rows_read(txn *in, const stored_session *session, const session_lane *lane,
                     size_t tensor, kvk_range positions, void *out)
{
    lane_place place = {.in = in, .session = session, .lane = lane};
    const lane_layer *member = &lane->layers[lane_layers_before(lane, tensor + 1) - 1];
    tensor -= member->first_tensor;
    for (uint8_t *to = out; range_size(positions) > 0;) {
        kvk_view view = {0};
        TRY(rows_view(&place, member, tensor, positions, true, &view));
        assert(view.data);
        size_t size = member->row_bytes[tensor] * (uint64_t)range_size(view.positions);
        to = (uint8_t *)memcpy(to, view.data, size) + size;
        positions.begin = view.positions.end;
    }
    return KVK_OK;
}
