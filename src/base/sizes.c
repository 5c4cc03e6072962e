#include "base/sizes.h"

kvk_ranges kvf_checkpoint_holds(const kvk_layer *layer, const kvk_ranges *kept, int64_t position)
{
    kvk_ranges then = ranges_within(kept, (kvk_range){0, position});
    return layer->sliding ? kvk_layer_holds(layer, &then, position) : (kvk_ranges){0};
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
