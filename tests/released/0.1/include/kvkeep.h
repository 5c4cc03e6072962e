/* The declarations of release 0.1's kvkeep.h, without their comments. Never change them. */
#ifndef KVKEEP_H
#define KVKEEP_H
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#ifdef __cplusplus
extern "C" {
#endif
#define KVK_API __attribute__((visibility("default")))
#define KVK_VERSION "0.1.0"
#define KVK_FORMAT_VERSION 1
KVK_API const char *kvk_version(void);
#define KVK_MAX_NAME 255
#define KVK_MAX_TENSOR_NAME 63
#define KVK_MAX_LAYERS 4096
#define KVK_MAX_TENSORS 16
#define KVK_MAX_LAYOUT_TENSORS 16384
#define KVK_MAX_ROW_BYTES (8 << 20)
#define KVK_MAX_WINDOWS 30
#define KVK_MAX_RANK 6
#define KVK_MAX_COORDS 8
#define KVK_MAX_MODEL_FIELDS 256
#define KVK_MAX_MODEL_VALUE 4096
#define KVK_MAX_METADATA_KEYS 16384
#define KVK_MAX_METADATA (8 << 20)
#define KVK_MAX_SPANS 65536
#define KVK_MAX_RANGES 8
#define KVK_MAX_CHECKPOINTS 64
#define KVK_MAX_MATCH (1 << 20)
#define KVK_MAX_THREADS 64
#define KVK_MAX_STATE_BYTES (INT64_C(1) << 40)
#define KVK_MAX_POSITION (INT64_C(1) << 48)
typedef enum kvk_status {
    KVK_OK = 0,
    KVK_INVALID = 1,
    KVK_LIMIT = 2,
    KVK_NOT_FOUND = 3,
    KVK_CONFLICT = 4,
    KVK_WRONG_LAYOUT = 5,
    KVK_WRONG_MODEL = 6,
    KVK_NOT_HELD = 7,
    KVK_DAMAGED = 8,
    KVK_NOT_A_STORE = 9,
    KVK_UNSUPPORTED = 10,
    KVK_READ_ONLY = 11,
    KVK_BUSY = 12,
    KVK_NO_SPACE = 13,
    KVK_NO_MEMORY = 14,
    KVK_IO = 15,
    KVK_UNKNOWN_OUTCOME = 16,
    KVK_CANCELLED = 17,
    KVK_FORKED = 18,
    KVK_BASE_GONE = 19
} kvk_status;
KVK_API const char *kvk_error(void);
KVK_API const char *kvk_status_name(kvk_status status);
KVK_API kvk_status kvk_fail(kvk_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
typedef struct kvk_progress {
    bool (*report)(void *context, uint64_t done, uint64_t total);
    void *context;
} kvk_progress;
typedef uint32_t kvk_dtype;
enum {
    KVK_F64 = 1,
    KVK_F32 = 2,
    KVK_F16 = 3,
    KVK_BF16 = 4,
    KVK_F8_E4M3 = 5,
    KVK_F8_E5M2 = 6,
    KVK_I8 = 7,
    KVK_I16 = 8,
    KVK_I32 = 9,
    KVK_I64 = 10,
    KVK_U8 = 11,
    KVK_U16 = 12,
    KVK_U32 = 13,
    KVK_U64 = 14,
    KVK_Q8_0 = 15,
    KVK_Q4_0 = 16
};
#define KVK_OPAQUE(ggml_type) ((kvk_dtype)(256 + (ggml_type)))
#define KVK_IS_OPAQUE(dtype) ((dtype) >= 256 && (dtype) < 512)
KVK_API const char *kvk_dtype_name(kvk_dtype dtype);
KVK_API kvk_status kvk_dtype_parse(const char *name, kvk_dtype *dtype);
KVK_API uint64_t kvk_dtype_bytes(kvk_dtype dtype, uint64_t count);
KVK_API kvk_status kvk_decode(kvk_dtype dtype, const void *elements, size_t count, double *numbers);
KVK_API kvk_status kvk_encode(kvk_dtype dtype, const double *numbers, size_t count, void *elements);
#define KVK_UNSET INT64_C(-1)
#define KVK_NO_WINDOW INT64_MAX
typedef struct kvk_range {
    int64_t begin, end;
} kvk_range;
typedef struct kvk_ranges {
    size_t count;
    kvk_range at[KVK_MAX_RANGES];
} kvk_ranges;
typedef struct kvk_field {
    const char *key;
    const char *value;
} kvk_field;
typedef struct kvk_model {
    const char *name;
    const kvk_field *fields;
    size_t field_count;
    const kvk_field *notes;
    size_t note_count;
} kvk_model;
typedef struct kvk_tensor {
    const char *name;
    kvk_dtype dtype;
    uint32_t heads;
    uint32_t head_size;
} kvk_tensor;
typedef struct kvk_state_tensor {
    const char *name;
    kvk_dtype dtype;
    uint32_t rank;
    uint64_t shape[KVK_MAX_RANK];
} kvk_state_tensor;
typedef struct kvk_layer {
    uint32_t number;
    const kvk_tensor *tensors;
    size_t tensor_count;
    const kvk_state_tensor *states;
    size_t state_count;
    bool sliding;
    int64_t window;
    int64_t sinks;
} kvk_layer;
typedef struct kvk_layout {
    const kvk_layer *layers;
    size_t layer_count;
    uint32_t coords;
} kvk_layout;
#define KVK_DIGEST_BYTES 32
typedef struct kvk_span {
    kvk_range positions;
    uint8_t digest[KVK_DIGEST_BYTES];
} kvk_span;
typedef struct kvk_history {
    kvk_ranges kept;
    int64_t digest_end;
    uint8_t digest[KVK_DIGEST_BYTES];
} kvk_history;
KVK_API void kvk_history_extend(kvk_history *history, const int32_t *ids, size_t count,
                                const kvk_span *spans, size_t span_count);
KVK_API uint64_t kvk_row_bytes(const kvk_tensor *tensor);
KVK_API uint64_t kvk_state_bytes(const kvk_state_tensor *tensor);
KVK_API kvk_ranges kvk_layer_holds(const kvk_layer *layer, const kvk_ranges *kept,
                                   int64_t position);
KVK_API int64_t kvk_ranges_size(const kvk_ranges *ranges);
typedef struct kvk_store kvk_store;
typedef enum kvk_durability {
    KVK_DURABLE = 0,
    KVK_RELAXED = 1,
    KVK_NO_SYNC = 2
} kvk_durability;
typedef enum kvk_access {
    KVK_CREATE = 0,
    KVK_WRITE = 1,
    KVK_INSPECT = 2,
    KVK_SALVAGE = 3
} kvk_access;
typedef struct kvk_open_options {
    size_t size;
    kvk_access access;
    kvk_durability durability;
    uint32_t mode;
    int64_t timeout_ms;
    bool allow_network;
} kvk_open_options;
static inline kvk_open_options kvk_open_options_init(void)
{
    kvk_open_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    options.mode = 0600;
    options.timeout_ms = KVK_UNSET;
    return options;
}
KVK_API kvk_status kvk_open(const char *path, const kvk_open_options *options, kvk_store **store);
KVK_API void kvk_close(kvk_store *store);
KVK_API const char *kvk_store_path(const kvk_store *store);
KVK_API kvk_status kvk_sync(kvk_store *store);
typedef struct kvk_input {
    const void *data;
    ptrdiff_t token_stride, head_stride, element_stride;
    int64_t rows;
} kvk_input;
typedef enum kvk_part {
    KVK_PART_ROWS = 0,
    KVK_PART_IDS = 1,
    KVK_PART_COORDS = 2,
    KVK_PART_STATE = 3
} kvk_part;
typedef struct kvk_source {
    kvk_status (*fetch)(void *context, kvk_part part, size_t index, kvk_range range, void *out);
    void *context;
    bool has_ids;
    bool has_state;
} kvk_source;
typedef struct kvk_checkpoint {
    int64_t position;
    const char *label;
    const kvk_source *source;
} kvk_checkpoint;
#define KVK_DEFAULT_CHECKPOINTS 8
typedef struct kvk_drops {
    void (*report)(void *context, const char *session, uint64_t bytes);
    void *context;
} kvk_drops;
enum {
    KVK_EXPECT_NEW = 1,
    KVK_REPLACE = 2,
    KVK_DRY_RUN = 4,
    KVK_CHECKPOINT = 8,
    KVK_PIN = 16,
    KVK_UNPIN = 32
};
typedef struct kvk_update {
    size_t size;
    const char *session;
    uint32_t flags;
    const kvk_layout *layout;
    const kvk_model *model;
    const char *scope;
    int64_t expect_position;
    int64_t expect_revision;
    int64_t rewind_to;
    int64_t tokens;
    const kvk_input *inputs;
    size_t input_count;
    const int32_t *ids;
    const int32_t *coords;
    const kvk_span *spans;
    size_t span_count;
    int64_t window;
    int64_t sinks;
    const void *const *state;
    size_t state_count;
    int64_t state_position;
    const kvk_field *metadata;
    size_t metadata_count;
    int64_t inexact_from;
    const char *checkpoint_label;
    int64_t max_checkpoints;
    int64_t drop_checkpoint;
    const kvk_source *source;
    const kvk_history *history;
    const kvk_checkpoint *checkpoints;
    size_t checkpoint_count;
    kvk_progress progress;
    kvk_drops drops;
} kvk_update;
static inline kvk_update kvk_update_init(const char *session)
{
    kvk_update update;
    memset(&update, 0, sizeof update);
    update.size = sizeof update;
    update.session = session;
    update.expect_position = update.expect_revision = update.rewind_to = KVK_UNSET;
    update.sinks = update.state_position = update.inexact_from = KVK_UNSET;
    update.max_checkpoints = update.drop_checkpoint = KVK_UNSET;
    update.window = KVK_NO_WINDOW;
    return update;
}
typedef struct kvk_change {
    int64_t seq_len;
    int64_t evicted_count;
    int64_t dropped_count;
    int64_t position;
    int64_t revision;
    int64_t dropped_sessions;
    int64_t reserved[2];
} kvk_change;
KVK_API kvk_status kvk_append(kvk_store *store, const kvk_update *update, kvk_change *change);
KVK_API kvk_status kvk_append_many(kvk_store *store, const kvk_update *updates, size_t count,
                                   kvk_change *changes);
KVK_API kvk_status kvk_append_vector(kvk_store *store, const char *session, const double *key,
                                     size_t key_length, const double *value, size_t value_length,
                                     int64_t window, kvk_change *change);
KVK_API kvk_status kvk_trim(kvk_store *store, const char *session, int64_t keep, int64_t sinks,
                            kvk_change *change);
KVK_API kvk_status kvk_rewind(kvk_store *store, const char *session, int64_t position,
                              kvk_change *change);
KVK_API kvk_status kvk_fork(kvk_store *store, const char *from, const char *to, int64_t position,
                            const kvk_drops *drops, kvk_change *change);
KVK_API kvk_status kvk_rename(kvk_store *store, const char *from, const char *to);
KVK_API kvk_status kvk_delete(kvk_store *store, const char *const *sessions, size_t count);
typedef struct kvk_writer kvk_writer;
typedef struct kvk_writer_options {
    size_t size;
    uint64_t memory;
    int64_t delay_ms;
    kvk_drops drops;
} kvk_writer_options;
static inline kvk_writer_options kvk_writer_options_init(void)
{
    kvk_writer_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    options.memory = 32 << 20;
    options.delay_ms = 50;
    return options;
}
KVK_API kvk_status kvk_writer_open(kvk_store *store, const kvk_writer_options *options,
                                   kvk_writer **writer);
KVK_API kvk_status kvk_writer_append(kvk_writer *writer, const kvk_update *update);
KVK_API kvk_status kvk_writer_flush(kvk_writer *writer);
KVK_API kvk_status kvk_writer_close(kvk_writer *writer);
typedef struct kvk_snapshot kvk_snapshot;
typedef struct kvk_read_options {
    size_t size;
    bool skip_checksums;
    uint32_t threads;
    kvk_progress progress;
} kvk_read_options;
static inline kvk_read_options kvk_read_options_init(void)
{
    kvk_read_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    options.threads = 1;
    return options;
}
KVK_API kvk_status kvk_snapshot_begin(kvk_store *store, const kvk_read_options *options,
                                      kvk_snapshot **snapshot);
KVK_API void kvk_snapshot_end(kvk_snapshot *snapshot);
KVK_API kvk_status kvk_wait(kvk_store *store, const char *session, int64_t revision,
                            int64_t timeout_ms, int64_t *latest);
typedef struct kvk_usage {
    uint64_t sessions;
    uint64_t live_bytes;
    uint64_t file_bytes;
    uint32_t format_version;
    uint64_t budget;
} kvk_usage;
typedef struct kvk_process {
    int64_t pid;
    int64_t own_pid;
    bool writing;
    bool unregistered;
    uint64_t snapshots;
    uint64_t commits_behind;
} kvk_process;
typedef struct kvk_session {
    const char *name;
    kvk_model model;
    kvk_layout layout;
    size_t tensor_count;
    size_t state_count;
    int64_t seq_len;
    int64_t position;
    int64_t revision;
    int64_t epoch;
    int64_t sinks;
    int64_t inexact_from;
    int64_t state_position;
    int64_t resume_position;
    kvk_history history;
    bool has_ids;
    uint64_t bytes;
    int64_t created_ms;
    int64_t changed_ms;
    int64_t used_ms;
    const char *scope;
    bool pinned;
    bool unnamed;
    size_t checkpoint_count;
    size_t max_checkpoints;
} kvk_session;
KVK_API kvk_status kvk_store_usage(kvk_snapshot *snapshot, const kvk_usage **usage);
KVK_API kvk_status kvk_list_processes(kvk_snapshot *snapshot, const kvk_process *const **processes,
                                      size_t *count);
KVK_API kvk_status kvk_list(kvk_snapshot *snapshot, const char *const **names, size_t *count);
KVK_API kvk_status kvk_find(kvk_snapshot *snapshot, const char *name, const kvk_session **session);
KVK_API kvk_status kvk_find_at(const kvk_session *session, int64_t position,
                               const kvk_session **earlier);
KVK_API kvk_status kvk_read_checkpoints(const kvk_session *session,
                                        const kvk_checkpoint **checkpoints, size_t *count);
KVK_API kvk_status kvk_shared_bytes(const kvk_session *session, uint64_t *bytes);
KVK_API kvk_status kvk_check(const kvk_session *session, const kvk_model *model,
                             const kvk_layout *layout);
KVK_API kvk_status kvk_held(const kvk_session *session, uint32_t layer, kvk_ranges *held);
typedef struct kvk_output {
    void *data;
    ptrdiff_t token_stride, head_stride, element_stride;
    int64_t rows;
    kvk_dtype dtype;
} kvk_output;
KVK_API kvk_status kvk_read(const kvk_session *session, const kvk_range *range,
                            const kvk_output *outputs, size_t output_count);
KVK_API kvk_status kvk_read_layer(const kvk_session *session, uint32_t layer,
                                  const kvk_range *range, const kvk_output *outputs,
                                  size_t output_count);
typedef struct kvk_arrivals {
    bool (*report)(void *context, uint32_t layer);
    void *context;
} kvk_arrivals;
KVK_API kvk_status kvk_read_in_order(const kvk_session *session, const kvk_range *range,
                                     const kvk_output *outputs, size_t output_count,
                                     const kvk_arrivals *arrivals);
#define KVK_VIEW_ALIGNMENT 8
typedef struct kvk_view {
    const void *data;
    kvk_range positions;
} kvk_view;
KVK_API kvk_status kvk_view_rows(const kvk_session *session, uint32_t layer, size_t tensor,
                                 int64_t position, kvk_view *view);
KVK_API kvk_status kvk_read_ids(const kvk_session *session, const kvk_range *range, int32_t *ids);
KVK_API kvk_status kvk_read_coords(const kvk_session *session, const kvk_range *range,
                                   int32_t *coords);
KVK_API kvk_status kvk_read_state(const kvk_session *session, size_t index, const kvk_range *bytes,
                                  void *out);
KVK_API kvk_status kvk_read_spans(const kvk_session *session, const kvk_span **spans,
                                  size_t *count);
KVK_API kvk_status kvk_read_metadata(const kvk_session *session, const kvk_field **fields,
                                     size_t *count);
KVK_API kvk_status kvk_copy(const kvk_session *session, kvk_store *to, const char *name,
                            const kvk_progress *progress);
typedef struct kvk_convert_options {
    size_t size;
    kvk_dtype dtype;
    const char *tensor;
    bool dry_run;
    kvk_progress progress;
    kvk_drops drops;
} kvk_convert_options;
static inline kvk_convert_options kvk_convert_options_init(kvk_dtype dtype)
{
    kvk_convert_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    options.dtype = dtype;
    return options;
}
typedef struct kvk_tensor_error {
    uint32_t layer;
    const kvk_tensor *tensor;
    double max_error, rms_error;
    double relative_error;
} kvk_tensor_error;
typedef struct kvk_conversion {
    uint64_t bytes_before, bytes_after;
    const kvk_tensor_error *errors;
    size_t error_count;
} kvk_conversion;
KVK_API kvk_status kvk_convert(const kvk_session *session, kvk_store *to, const char *name,
                               const kvk_convert_options *options,
                               const kvk_conversion **conversion);
typedef struct kvk_prompt {
    size_t size;
    const kvk_model *model;
    const kvk_layout *layout;
    const char *scope;
    const char *session;
    const int32_t *ids;
    int64_t count;
    const kvk_span *spans;
    size_t span_count;
} kvk_prompt;
static inline kvk_prompt kvk_prompt_init(const kvk_model *model, const int32_t *ids, int64_t count)
{
    kvk_prompt prompt;
    memset(&prompt, 0, sizeof prompt);
    prompt.size = sizeof prompt;
    prompt.model = model;
    prompt.ids = ids;
    prompt.count = count;
    return prompt;
}
typedef struct kvk_base {
    int64_t position;
    char session[KVK_MAX_NAME + 1];
    uint64_t opaque[4];
} kvk_base;
typedef enum kvk_reason {
    KVK_ALL_REUSED = 0,
    KVK_NEW_TOKENS = 1,
    KVK_OTHER_MODEL = 2,
    KVK_CANNOT_GO_BACK = 3,
    KVK_EVICTED = 4
} kvk_reason;
typedef struct kvk_reuse {
    int64_t tokens;
    const kvk_session *session;
    kvk_reason reason;
    const char *why;
    kvk_base base;
} kvk_reuse;
KVK_API kvk_status kvk_match(kvk_snapshot *snapshot, const kvk_prompt *prompt,
                             const kvk_reuse **reuse);
KVK_API kvk_status kvk_resume(kvk_store *store, const kvk_prompt *prompt,
                              const kvk_read_options *options, kvk_snapshot **snapshot,
                              const kvk_reuse **reuse);
KVK_API kvk_status kvk_save(kvk_store *store, const kvk_prompt *prompt, kvk_base *base,
                            const kvk_update *update, kvk_change *change);
KVK_API kvk_status kvk_set_budget(kvk_store *store, uint64_t bytes);
typedef struct kvk_gc_options {
    size_t size;
    int64_t max_bytes;
    int64_t older_than_ms;
    bool dry_run;
    kvk_drops drops;
} kvk_gc_options;
static inline kvk_gc_options kvk_gc_options_init(void)
{
    kvk_gc_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    options.max_bytes = options.older_than_ms = KVK_UNSET;
    return options;
}
KVK_API kvk_status kvk_gc(kvk_store *store, const kvk_gc_options *options, uint64_t *live_bytes);
KVK_API kvk_status kvk_compact(const char *path, const kvk_open_options *options,
                               const kvk_progress *progress);
KVK_API kvk_status kvk_backup(kvk_store *store, const char *path, const kvk_progress *progress);
typedef struct kvk_verify_options {
    size_t size;
    const char *const *sessions;
    size_t session_count;
    void (*problem)(void *context, const char *session, const char *message);
    void *context;
    kvk_progress progress;
} kvk_verify_options;
static inline kvk_verify_options kvk_verify_options_init(void)
{
    kvk_verify_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    return options;
}
KVK_API kvk_status kvk_verify(kvk_store *store, const kvk_verify_options *options);
KVK_API kvk_status kvk_repair(kvk_store *store, const kvk_verify_options *options);
#ifdef __cplusplus
}
#endif
#endif
