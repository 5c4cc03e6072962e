/* The model under which a running server's prompts are stored. */
#ifndef SERVE_CACHE_IDENTITY_H
#define SERVE_CACHE_IDENTITY_H

#include "ggml/digest.h"
#include "ggml/memo.h"
#include "kvkeep_formats.h"
#include "serve/cache/options.h"

#include <pthread.h>

/* A file that the server has loaded, and may load again. */
typedef struct loaded_file {
    struct loaded_file *next;
    const char *path;
    kvg_stamp stamp;
    kvg_digest digest; /* "" for a part of the model */
} loaded_file;

typedef struct adapter {
    const loaded_file *file;
    float scale;  /* at start */
    bool invoked; /* it applies only after certain tokens */
} adapter;

typedef struct identity {
    arena memory;
    kvk_store *store;
    server_options options;
    kvk_file *probe;
    const kvk_slot *slot; /* the probe's */
    const kvk_layout *layout;
    kvg_model gguf;
    kvk_model model; /* without adapters */
    adapter *adapters;
    size_t adapter_count;

    pthread_mutex_t lock; /* for the rest */
    loaded_file *files;
    const char *changed; /* the path of one that has */
} identity;

/* Free it after a failure too. */
kvk_status identity_make(kvk_store *store, const server_facts *facts, identity *server);
void identity_free(identity *server);

bool identity_is_activated(const identity *server, const json_t *adapters);

/* The model under an owner's adapters. It fails once a file has changed. */
kvk_status identity_model(identity *server, const json_t *adapters, arena *memory,
                          kvk_model *model);

#endif
