/* What llama-server's arguments, environment and configuration files mean for its cache. */
#ifndef SERVE_CACHE_OPTIONS_H
#define SERVE_CACHE_OPTIONS_H

#include "ggml/settings.h"
#include "serve/cache/cache.h"

/* What is known only by its content goes into a digest of its own. */
typedef enum setting_kind {
    SETTING_OVERRIDE,
    SETTING_CONTROL_VECTOR,
    SETTING_SHARD,
    SETTING_CONFIGURED, /* in a file, which some builds do not read */
    SETTING_UNKNOWN,
    SETTING_KINDS
} setting_kind;

typedef struct setting {
    struct setting *next;
    setting_kind kind;
    const char *text;
    bool is_file;
} setting;

typedef struct server_options {
    arena *memory;
    kvg_rope rope;
    int64_t context;          /* as asked for, or 0 */
    int64_t vector_layers[2]; /* of the control vectors */
    bool swa_full, unrotated;
    bool other_window; /* the model's file may not tell it */
    cache_shifting shifting;
    setting *settings, **last; /* in the order in which the server takes them */
} server_options;

kvk_status options_read(char *const *arguments, arena *memory, server_options *options);

/* Whether an option, without its dashes, changes no cache in a way that /props, /lora-adapters and
 * a slot file do not show. If so, *values is how many follow it. */
bool option_is_harmless(const char *name, int *values);

#endif
