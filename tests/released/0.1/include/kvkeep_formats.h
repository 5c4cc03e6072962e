/* The declarations of release 0.1's kvkeep_formats.h, without their comments. Never change them. */
#ifndef KVKEEP_FORMATS_H
#define KVKEEP_FORMATS_H
#include "kvkeep.h"
#ifdef __cplusplus
extern "C" {
#endif
#define KVK_MAX_FILE_HEADER (64 << 20)
#define KVK_MAX_FILE_TENSORS (KVK_MAX_LAYOUT_TENSORS + 64)
#define KVK_MAX_SLOT_TOKENS (1 << 21)
#define KVK_MAX_STREAMS 4096
typedef enum kvk_format {
    KVK_FORMAT_SAFETENSORS = 0,
    KVK_FORMAT_LLAMA_SLOT = 1,
    KVK_FORMAT_MLX = 2,
    KVK_FORMAT_NPY = 3
} kvk_format;
typedef struct kvk_import_options {
    size_t size;
    const char *model;
    bool replace;
    kvk_progress progress;
    kvk_drops drops;
    const char *scope;
} kvk_import_options;
static inline kvk_import_options kvk_import_options_init(void)
{
    kvk_import_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    return options;
}
typedef struct kvk_file kvk_file;
KVK_API kvk_status kvk_file_open(const char *path, kvk_file **file);
KVK_API kvk_status kvk_file_use_gguf(kvk_file *file, const char *path);
KVK_API kvk_status kvk_file_check_model(const kvk_file *file, const char *model);
KVK_API kvk_status kvk_file_check_scope(const kvk_file *file, const char *scope);
KVK_API void kvk_file_close(kvk_file *file);
KVK_API kvk_status kvk_import(kvk_store *store, const char *session, kvk_file *file,
                              const kvk_import_options *options, kvk_change *change);
typedef enum kvk_flash_attention {
    KVK_FLASH_AS_SAVED = 0,
    KVK_FLASH_ON = 1,
    KVK_FLASH_OFF = 2
} kvk_flash_attention;
typedef enum kvk_mlx_layout {
    KVK_MLX_AS_SAVED = 0,
    KVK_MLX_0_31 = 1,
    KVK_MLX_0_32 = 2
} kvk_mlx_layout;
typedef struct kvk_export_options {
    size_t size;
    kvk_format format;
    uint32_t mode;
    kvk_progress progress;
    kvk_flash_attention flash_attention;
    uint32_t streams;
    kvk_mlx_layout mlx_layout;
    int64_t layer;
    const char *tensor;
    kvk_range range;
} kvk_export_options;
static inline kvk_export_options kvk_export_options_init(void)
{
    kvk_export_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    options.mode = 0600;
    options.layer = KVK_UNSET;
    options.range.end = INT64_MAX;
    return options;
}
KVK_API kvk_status kvk_export(const kvk_session *session, const char *path,
                              const kvk_export_options *options);
KVK_API kvk_status kvk_write_file(const char *path, const void *data, size_t size, uint32_t mode);
#ifdef __cplusplus
}
#endif
#endif
