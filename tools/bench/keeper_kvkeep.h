/* The parts of kvkeep's keeper, for workloads that use more of its API. */
#ifndef BENCH_KEEPER_KVKEEP_H
#define BENCH_KEEPER_KVKEEP_H

#include "keeper.h"

typedef struct session_name {
    char text[16];
} session_name;

/* What an update points to. */
typedef struct request {
    session_name name;
    int32_t id;
    kvk_model model;
    kvk_layout layout;
    kvk_tensor tensors[2];
    kvk_layer layers[MAX_LAYERS];
    kvk_input inputs[2 * MAX_LAYERS];
} request;

/* The update that appends these tokens. It advances the stream. With ids, `count` is 1. */
kvk_update request_update(request *room, stream *to, const uint8_t *tokens, size_t count);

/* A restore, layer by layer unless `arrivals` is NULL. */
void kvkeep_read(kvk_store *store, const stream *from, void *cache, uint32_t threads,
                 const kvk_arrivals *arrivals);

#endif
