#include "formats/export.h"

#include "formats/mlx/mlx.h"
#include "formats/native/native.h"
#include "formats/npy/npy.h"
#include "formats/slot/slot.h"

#include <fcntl.h>
#include <stdlib.h>

kvk_status kvf_export_bytes(kvf_export *job, uint64_t offset, const void *data, size_t size)
{
    return kvf_export_rows(job, &(kvf_array){offset, 1, size, 1}, 0, size, data);
}

kvk_status kvf_export_rows(kvf_export *job, const kvf_array *array, uint64_t row, uint64_t rows,
                           const uint8_t *from)
{
    size_t run = rows * array->head_bytes;
    TRY(kvf_checksums_write(&job->checksums, array, rows, from));
    if (rows == array->rows)
        TRY(kvf_output_write(&job->output, array->offset, from, array->heads * run));
    for (uint64_t head = 0; rows < array->rows && head < array->heads; head++)
        TRY(kvf_output_write(&job->output, offset_of(array, head, row), from + head * run, run));
    return meter_add(&job->meter, array->heads * run);
}

/* A layer's tensors are read together, because they share a checksum. */
kvk_status kvf_export_run(kvf_export *job, const kvk_session *from, const kvk_layer *layer,
                          const kvf_array *arrays, const kvk_range *run, uint64_t row)
{
    uint64_t rows = run ? (uint64_t)range_size(*run) : arrays[0].rows;
    kvk_output outputs[KVK_MAX_TENSORS];
    uint8_t *next = job->buffer;
    for (size_t t = 0; t < layer->tensor_count; t++) {
        outputs[t] = (kvk_output){.data = next,
                                  .token_stride = (ptrdiff_t)arrays[t].head_bytes,
                                  .head_stride = (ptrdiff_t)(rows * arrays[t].head_bytes)};
        next += arrays[t].heads * rows * arrays[t].head_bytes;
    }
    TRY(kvk_read_layer(from, layer->number, run, outputs, layer->tensor_count));
    for (size_t t = 0; t < layer->tensor_count; t++)
        TRY(kvf_export_rows(job, &arrays[t], row, rows, outputs[t].data));
    return KVK_OK;
}

kvk_status kvf_export_layer(kvf_export *job, const kvk_session *from, const kvk_layer *layer,
                            const uint64_t *offsets)
{
    kvk_ranges held;
    TRY(kvk_held(from, layer->number, &held));
    int64_t rows = kvk_ranges_size(&held);
    if (layer->tensor_count == 0 || rows == 0)
        return KVK_OK;
    kvf_array arrays[KVK_MAX_TENSORS];
    for (size_t t = 0; t < layer->tensor_count; t++)
        arrays[t] = (kvf_array){offsets[t], layer->tensors[t].heads, (uint64_t)rows,
                                head_bytes_of(&layer->tensors[t])};
    int64_t step = (int64_t)(job->room / kvf_layer_bytes(layer));
    if (rows <= step)
        return kvf_export_run(job, from, layer, arrays, NULL, 0);
    uint64_t row = 0;
    for (kvk_range run = {0}; ranges_next_run(&held, step, &run); row += (uint64_t)range_size(run))
        TRY(kvf_export_run(job, from, layer, arrays, &run, row));
    return KVK_OK;
}

kvk_status kvf_export_integers(kvf_export *job, kvk_part part, uint64_t offset)
{
    const kvk_session *session = job->session;
    size_t row_bytes = sizeof(int32_t) * (part == KVK_PART_IDS ? 1 : session->layout.coords);
    int64_t step = (int64_t)(job->room / row_bytes);
    int32_t *numbers = (void *)job->buffer;
    for (kvk_range run = {0}; ranges_next_run(&session->history.kept, step, &run);) {
        size_t size = (size_t)range_size(run) * row_bytes;
        TRY(part == KVK_PART_IDS ? kvk_read_ids(session, &run, numbers)
                                 : kvk_read_coords(session, &run, numbers));
        TRY(kvf_export_bytes(job, offset, numbers, size));
        offset += size;
    }
    return KVK_OK;
}

kvk_status kvf_export_state(kvf_export *job, const kvk_session *from, size_t index, uint64_t bytes,
                            uint64_t offset)
{
    kvk_ranges all = {1, {{0, (int64_t)bytes}}};
    for (kvk_range run = {0}; ranges_next_run(&all, (int64_t)job->room, &run);) {
        TRY(kvk_read_state(from, index, &run, job->buffer));
        TRY(kvf_export_bytes(job, offset + (uint64_t)run.begin, job->buffer,
                             (size_t)range_size(run)));
    }
    return KVK_OK;
}

static kvk_status write_format(kvf_export *job, const kvk_export_options *options)
{
    switch (options->format) {
    case KVK_FORMAT_LLAMA_SLOT:
        return kvf_slot_write(job, options);
    case KVK_FORMAT_MLX:
        return kvf_mlx_write(job, options);
    case KVK_FORMAT_NPY:
        return kvf_npy_write(job, options);
    default:
        return kvf_native_write(job);
    }
}

static kvk_status check_options(const kvk_export_options *options)
{
    if ((unsigned)options->format > KVK_FORMAT_NPY)
        return FAIL(KVK_UNSUPPORTED, "kvkeep %s has no export format number %d", KVK_VERSION,
                    (int)options->format);
    if ((unsigned)options->flash_attention > KVK_FLASH_OFF)
        return FAIL(KVK_INVALID, "flash_attention is not a kvk_flash_attention");
    if (options->streams > KVK_MAX_STREAMS)
        return FAIL(KVK_LIMIT, "%" PRIu32 " streams are past the limit of %d", options->streams,
                    KVK_MAX_STREAMS);
    if (options->slot_version != 0 && (options->slot_version < KVK_FIRST_SLOT_VERSION ||
                                       options->slot_version > KVK_LAST_SLOT_VERSION))
        return FAIL(KVK_UNSUPPORTED, "kvkeep %s writes slots of versions %d to %d, not %" PRIu32,
                    KVK_VERSION, KVK_FIRST_SLOT_VERSION, KVK_LAST_SLOT_VERSION,
                    options->slot_version);
    if (options->masked_rows > 0 && !options->continued)
        return FAIL(KVK_INVALID, "only a slot that will be continued takes masked rows");
    if ((unsigned)options->mlx_layout > KVK_MLX_0_32)
        return FAIL(KVK_INVALID, "mlx_layout is not a kvk_mlx_layout");
    if (options->range.begin < 0 || options->range.end < options->range.begin)
        return FAIL(KVK_INVALID, "the range begins below 0, or ends before it begins");
    bool whole = options->range.begin == 0 && options->range.end == INT64_MAX;
    if (options->format != KVK_FORMAT_NPY &&
        (!whole || options->layer != KVK_UNSET || options->tensor))
        return FAIL(KVK_INVALID, "only the format npy takes a layer, a tensor or a range");
    if (options->model && options->format != KVK_FORMAT_MLX)
        return FAIL(KVK_INVALID, "only the format mlx takes a model");
    if (options->model && !options->model[0])
        return FAIL(KVK_INVALID, "the model is empty; give its name or its path");
    if (options->model)
        TRY(text_check(options->model, KVK_MAX_MODEL_VALUE, "the model"));
    if (options->mode > 0777)
        return FAIL(KVK_INVALID, "the mode %#o has more than permission bits", options->mode);
    return KVK_OK;
}

/* To `path`, or if that is NULL, to `fd`. */
static kvk_status export(const kvk_session *session, const char *path, int fd,
                         const kvk_export_options *given)
{
    kvk_export_options options = kvk_export_options_init();
    TRY(options_take(&options, given, "kvk_export_options"));
    TRY(check_options(&options));
    kvf_export job = {.session = session,
                      .meter = {.progress = options.progress},
                      .room = kvf_buffer_bytes(&session->layout)};
    kvf_output_wrap(&job.output, fd);
    kvk_status status = path ? kvf_output_open(&job.output, path, options.mode) : KVK_OK;
    if (status == KVK_OK)
        status = (job.buffer = malloc(job.room)) ? write_format(&job, &options) : FAIL_MEMORY();
    if (status == KVK_OK && path)
        status = kvf_output_commit(&job.output);
    if (path)
        kvf_output_close(&job.output);
    kvf_checksums_free(&job.checksums);
    free(job.buffer);
    if (status != KVK_OK)
        return FAIL(status, "cannot export \"%s\" to %s: %s", session->name,
                    path ? path : "a descriptor", kvk_error());
    return KVK_OK;
}

kvk_status kvk_export(const kvk_session *session, const char *path,
                      const kvk_export_options *options)
{
    if (!session || !path || !path[0])
        return FAIL(KVK_INVALID, "an export needs a session and a path");
    return export(session, path, -1, options);
}

kvk_status kvk_export_to(const kvk_session *session, int fd, const kvk_export_options *options)
{
    struct stat file;
    REQUIRE(session);
    if (fstat(fd, &file) != 0 || !S_ISREG(file.st_mode) || file.st_size != 0 ||
        (fcntl(fd, F_GETFL) & O_APPEND))
        return FAIL(KVK_INVALID,
                    "an export needs a regular file that is empty, and not open for appending");
    return export(session, NULL, fd, options);
}
