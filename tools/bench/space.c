/* The size of the store's files against the bytes of the small tokens that it holds. */
#include "workloads.h"

#include <stdlib.h>

void workload_small_tokens(void)
{
    static const shape shapes[] = {
        {"8-byte tokens", 1, 1, 2}, {"64-byte tokens", 1, 1, 16}, {"1 KiB tokens", 1, 2, 128}};
    size_t least_bytes = parameter("small.least_bytes", 4 * MIB, 4 * MIB, 0);
    size_t least_tokens = parameter("small.least_tokens", 16384, 16384, 256);
    for (size_t i = chosen_scale == FULL ? 0 : COUNT(shapes) - 1; i < COUNT(shapes); i++) {
        uint8_t *token = tokens_make(&shapes[i], 1);
        instance kept = instance_open(&KVKEEP, KVK_NO_SYNC);
        stream only = {.shape = &shapes[i], .window = KVK_NO_WINDOW};
        while (held_bytes(&only) < least_bytes || held_tokens(&only) < least_tokens) {
            tokens_fill(only.shape, 0, only.position, 1, token);
            KVKEEP.append(kept.self, &only, token, 1);
        }
        instance_check(&kept, &only, NULL);
        results_add(exactly("files", BYTES, (double)tree_bytes(&kept.directory)),
                    exactly("tokens held", BYTES, (double)held_bytes(&only)), AT_MOST, 1.15,
                    "Space, one by one, %s", shapes[i].name);
        instance_close(&kept);
        free(token);
    }
}
