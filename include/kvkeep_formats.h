/* kvkeep's optional library for cache files: import and export.
 * Link with kvkeep-formats. The conventions of kvkeep.h apply. */
#ifndef KVKEEP_FORMATS_H
#define KVKEEP_FORMATS_H

#include "kvkeep.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum kvk_format {
    KVK_FORMAT_SAFETENSORS = 0 /* kvkeep's own form, which loses nothing */
} kvk_format;

typedef struct kvk_import_options {
    size_t size;
    const char *model; /* for a file that names no model; a file that names another is refused */
    bool replace;      /* a session that the file does not extend may be replaced */
    kvk_progress progress;
} kvk_import_options;

static inline kvk_import_options kvk_import_options_init(void)
{
    kvk_import_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    return options;
}

/* A cache file that is open for import. */
typedef struct kvk_file kvk_file;

/* Recognises a file by its content and checks its structure. On failure *file
 * is NULL. Errors: KVK_NOT_FOUND, KVK_INVALID, KVK_LIMIT, KVK_UNSUPPORTED. */
KVK_API kvk_status kvk_file_open(const char *path, kvk_file **file);

/* NULL is allowed. */
KVK_API void kvk_file_close(kvk_file *file);

/* Stores a file as `session`, all or nothing, in under 64 MiB of heap. If the
 * file extends the session (the model, the layout, the ids and all overlapping
 * bytes agree), only what is new is stored. Otherwise an existing session is
 * refused unless `replace` is set. `options` and `change` may be NULL. */
KVK_API kvk_status kvk_import(kvk_store *store, const char *session, kvk_file *file,
                              const kvk_import_options *options, kvk_change *change);

typedef struct kvk_export_options {
    size_t size;
    kvk_format format;
    kvk_progress progress;
} kvk_export_options;

static inline kvk_export_options kvk_export_options_init(void)
{
    kvk_export_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    return options;
}

/* Writes a session to `path`, atomically: after a failure, what was there is
 * still there. `options` may be NULL. */
KVK_API kvk_status kvk_export(const kvk_session *session, const char *path,
                              const kvk_export_options *options);

#ifdef __cplusplus
}
#endif

#endif
