#include "support/sizes.h"

int64_t kvf_count_within(const kvk_ranges *set, kvk_range range)
{
    int64_t count = 0;
    for (size_t i = 0; i < set->count; i++)
        count += most(least(set->at[i].end, range.end) - most(set->at[i].begin, range.begin), 0);
    return count;
}

bool kvf_next_run(const kvk_ranges *set, int64_t step, kvk_range *run)
{
    for (size_t i = 0; i < set->count; i++) {
        if (set->at[i].end > run->end) {
            run->begin = most(set->at[i].begin, run->end);
            run->end = least(set->at[i].end, run->begin + step);
            return true;
        }
    }
    return false;
}

kvk_ranges kvf_checkpoint_holds(const kvk_layer *layer, const kvk_ranges *kept, int64_t position)
{
    kvk_ranges then = {0};
    if (!layer->sliding)
        return then;
    for (size_t i = 0; i < kept->count && kept->at[i].begin < position; i++)
        then.at[then.count++] = (kvk_range){kept->at[i].begin, least(kept->at[i].end, position)};
    return kvk_layer_holds(layer, &then, position);
}

size_t kvf_layer_bytes(const kvk_layer *layer)
{
    size_t bytes = 0;
    for (size_t t = 0; t < layer->tensor_count; t++)
        bytes += kvk_row_bytes(&layer->tensors[t]);
    return bytes;
}

size_t kvf_buffer_bytes(const kvk_layout *layout)
{
    size_t bytes = (size_t)2 * MIB;
    for (size_t i = 0; i < layout->layer_count; i++)
        while (bytes < kvf_layer_bytes(&layout->layers[i]))
            bytes *= 2;
    return bytes;
}

size_t kvf_tensor_count(const kvk_layout *layout)
{
    size_t count = 0;
    for (size_t i = 0; i < layout->layer_count; i++)
        count += layout->layers[i].tensor_count;
    return count;
}

size_t kvf_state_count(const kvk_layout *layout)
{
    size_t count = 0;
    for (size_t i = 0; i < layout->layer_count; i++)
        count += layout->layers[i].state_count;
    return count;
}

size_t kvf_sliding_tensor_count(const kvk_layout *layout)
{
    size_t count = 0;
    for (size_t i = 0; i < layout->layer_count; i++)
        count += layout->layers[i].sliding ? layout->layers[i].tensor_count : 0;
    return count;
}
