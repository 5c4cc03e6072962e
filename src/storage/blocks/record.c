#include "storage/blocks/record.h"

#include "base/ranges.h"
#include "core/numeric/vector.h"

/* Twice what any record needs. It bounds what a damaged size can make a reader touch. */
#define MAX_RECORD_BYTES (2 * (size_t)KVK_MAX_ROW_BYTES)

kvk_range record_rows_of(slice value, int64_t end)
{
    bool sized = value.size >= sizeof(uint64_t) && value.size <= MAX_RECORD_BYTES;
    uint64_t count = sized ? load_u64(value.data) : 0;
    if (count > value.size || end < (int64_t)count)
        return (kvk_range){end, end};
    return (kvk_range){end - (int64_t)count, end};
}

bool record_parse(block_record *record, slice value, int64_t end)
{
    record->rows = record_rows_of(value, end);
    record->data = value.data;
    return range_size(record->rows) > 0 && record_size(record) == value.size;
}

static uint64_t section_hash(const block_record *record, size_t layer_index, const uint8_t *section)
{
    return hash_bytes(
        section, layer_section_bytes(&record->group.layers[layer_index], range_size(record->rows)));
}

static uint64_t layer_checksum(const block_record *record, size_t layer_index, uint64_t hash)
{
    const uint64_t address[] = {record->block, (uint64_t)record->rows.begin,
                                (uint64_t)record->rows.end,
                                record->group.layers[layer_index].layer->number};
    return hash ^ hash_bytes(address, sizeof address);
}

static size_t checksum_offset(size_t layer_index)
{
    return (1 + layer_index) * sizeof(uint64_t);
}

bool record_layer_has_hash(const block_record *record, size_t layer_index, uint64_t hash)
{
    return layer_checksum(record, layer_index, hash) ==
           load_u64(record->data + checksum_offset(layer_index));
}

bool record_layer_is_sound(const block_record *record, size_t layer_index, const uint8_t *section)
{
    return record_layer_has_hash(record, layer_index, section_hash(record, layer_index, section));
}

bool record_find_damage(const block_record *record, size_t *layer_index)
{
    const uint8_t *section = record_sections(record);
    for (size_t i = 0; i < record->group.count; i++) {
        if (!record_layer_is_sound(record, i, section)) {
            *layer_index = i;
            return true;
        }
        section = record_next_section(record, i, section);
    }
    return false;
}

bool record_has_sound_layer(const block_record *record)
{
    const uint8_t *section = record_sections(record);
    for (size_t i = 0; i < record->group.count; i++) {
        if (record_layer_is_sound(record, i, section))
            return true;
        section = record_next_section(record, i, section);
    }
    return false;
}

/* Writes a section of one row and hashes it in the same pass, if its tensors allow that. */
static bool write_row(const lane_layer *member, const feed *from, int64_t row, uint8_t *to,
                      uint64_t *hash)
{
    if (!vector_available() || member->bytes <= VECTOR_SUM_ABOVE)
        return false;
    vector_sum sum;
    vector_sum_begin(&sum, to, member->bytes);
    for (size_t t = 0; t < member->layer->tensor_count; to += member->row_bytes[t++]) {
        const uint8_t *whole = feed_row(from, member, t, row);
        if (!whole || member->row_bytes[t] % VECTOR_STRIPE != 0)
            return false;
        vector_sum_write(&sum, to, whole, member->row_bytes[t]);
    }
    *hash = vector_sum_end(&sum);
    return true;
}

kvk_status record_build(const block_record *record, const block_record *start, const feed *from,
                        int64_t feed_origin, uint8_t *out)
{
    int64_t count = range_size(record->rows);
    int64_t old_count = start ? range_size(start->rows) : 0;
    const uint8_t *old = start ? record_sections(start) : NULL;
    kvk_range fresh = {record->rows.begin + old_count - feed_origin,
                       record->rows.end - feed_origin};
    assert(count > old_count && fresh.begin >= 0);
    store_u64(out, (uint64_t)count);
    uint8_t *at = out + record_prefix_bytes(&record->group);
    for (size_t i = 0; i < record->group.count; i++) {
        const lane_layer *place = &record->group.layers[i];
        const uint8_t *section = at;
        uint64_t hash = 0;
        bool written = count == 1 && write_row(place, from, fresh.begin, at, &hash);
        at += written ? place->bytes : 0;
        for (size_t t = 0; !written && t < place->layer->tensor_count; t++) {
            size_t size = tensor_section_bytes(place, t, count);
            size_t old_size = place->row_bytes[t] * (uint64_t)old_count;
            store_u64(at + size - sizeof(uint64_t), 0);
            if (old) {
                memcpy(at, old, old_size);
                old += tensor_section_bytes(place, t, old_count);
            }
            TRY(feed_rows(from, place, t, fresh, at + old_size));
            at += size;
        }
        store_u64(out + checksum_offset(i),
                  layer_checksum(record, i, written ? hash : section_hash(record, i, section)));
    }
    assert(at == out + record_size(record));
    return KVK_OK;
}

void record_build_part(const block_record *part, const block_record *whole, uint8_t *out)
{
    int64_t count = range_size(part->rows);
    const uint8_t *old = record_sections(whole);
    store_u64(out, (uint64_t)count);
    uint8_t *at = out + record_prefix_bytes(&part->group);
    for (size_t i = 0; i < part->group.count; i++) {
        const lane_layer *member = &part->group.layers[i];
        const uint8_t *section = at;
        for (size_t t = 0; t < member->layer->tensor_count; t++) {
            size_t size = tensor_section_bytes(member, t, count);
            store_u64(at + size - sizeof(uint64_t), 0);
            memcpy(at, record_row(whole, i, old, t, part->rows.begin),
                   member->row_bytes[t] * (uint64_t)count);
            at += size;
        }
        uint64_t flaw = layer_checksum(whole, i, section_hash(whole, i, old)) ^
                        load_u64(whole->data + checksum_offset(i));
        store_u64(out + checksum_offset(i),
                  layer_checksum(part, i, section_hash(part, i, section)) ^ flaw);
        old = record_next_section(whole, i, old);
    }
    assert(at == out + record_size(part));
}

kvk_status record_fail_damaged(const session_shape *whole, const session_lane *in,
                               const lane_layer *where, kvk_range positions)
{
    if (in->part == KVK_PART_STATE) {
        const kvk_layer *layer = NULL;
        const kvk_state_tensor *tensor = shape_state_at(whole, positions.begin, &layer);
        return FAIL_DAMAGED("the state \"%s\" of layer %" PRIu32, tensor->name, layer->number);
    }
    const char *plural = range_size(positions) > 1 ? "s" : "";
    if (in->part != KVK_PART_ROWS)
        return FAIL_DAMAGED("the record of %s at position%s %s",
                            in->part == KVK_PART_IDS ? "token ids" : "coordinates", plural,
                            range_describe(positions).text);
    return FAIL_DAMAGED("layer %" PRIu32 " at position%s %s", where->layer->number, plural,
                        range_describe(positions).text);
}
