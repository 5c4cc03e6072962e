#include "common/human.h"
#include "common/output.h"
#include "common/store.h"
#include "common/text.h"
#include "common/values.h"
#include "kvkeep/progress.h"

#include <errno.h>
#include <kvkeep_formats.h>
#include <sys/stat.h>

static struct {
    bool has_format;
    kvk_format format;
    uint32_t mode; /* 0 leaves it to the library */
    kvk_flash_attention flash_attention;
    int64_t streams, slot_version;
    kvk_mlx_layout mlx_layout;
    int64_t layer;
    const char *tensor, *model;
    kvk_range range;
} flags = {.layer = KVK_UNSET, .range = {0, INT64_MAX}};

static kvk_status parse_format(const char *text, void *target)
{
    static const char *const names[] = {[KVK_FORMAT_SAFETENSORS] = "safetensors",
                                        [KVK_FORMAT_LLAMA_SLOT] = "llama-slot",
                                        [KVK_FORMAT_MLX] = "mlx",
                                        [KVK_FORMAT_NPY] = "npy"};
    for (size_t i = 0; i < COUNT(names); i++) {
        if (strcmp(text, names[i]) != 0)
            continue;
        *(kvk_format *)target = (kvk_format)i;
        flags.has_format = true;
        return KVK_OK;
    }
    return kvk_fail(KVK_INVALID, "give safetensors, llama-slot, mlx or npy, not \"%s\"", text);
}

static kvk_format format_of(const invocation *call)
{
    const char *ending = strrchr(call->operands[2], '.');
    if (flags.has_format)
        return flags.format;
    return ending && strcmp(ending, ".npy") == 0 ? KVK_FORMAT_NPY : KVK_FORMAT_SAFETENSORS;
}

static kvk_status parse_mlx_layout(const char *text, void *target)
{
    bool older = strcmp(text, "0.31") == 0;
    if (!older && strcmp(text, "0.32") != 0)
        return kvk_fail(KVK_INVALID, "give 0.31 (also for earlier releases) or 0.32, not \"%s\"",
                        text);
    *(kvk_mlx_layout *)target = older ? KVK_MLX_0_31 : KVK_MLX_0_32;
    return KVK_OK;
}

static kvk_status parse_flash_attention(const char *text, void *target)
{
    bool on = strcmp(text, "on") == 0;
    if (!on && strcmp(text, "off") != 0)
        return kvk_fail(KVK_INVALID, "give on or off, not \"%s\"", text);
    *(kvk_flash_attention *)target = on ? KVK_FLASH_ON : KVK_FLASH_OFF;
    return KVK_OK;
}

static kvk_status report(const invocation *call, const kvk_session *session, const char *path)
{
    struct stat written;
    if (stat(path, &written) != 0)
        return kvk_fail(KVK_IO, "cannot find %s after writing it: %s", path, strerror(errno));
    if (call->json) {
        output_json(json_pack("{so sI sI sI sI}", "file", text_json(path), "bytes",
                              (json_int_t)written.st_size, "seq_len", (json_int_t)session->seq_len,
                              "position", (json_int_t)session->position, "revision",
                              (json_int_t)session->revision));
        return KVK_OK;
    }
    output_escaped(path);
    output_format(": ");
    if (is_state_only(session->seq_len, session->position))
        output_format("the state after %s, ", human_count(session->state_position, "token").text);
    else if (format_of(call) != KVK_FORMAT_NPY)
        output_format("%s, ", human_count(session->seq_len, "token").text);
    output_format("%s\n", human_size((uint64_t)written.st_size).text);
    return KVK_OK;
}

static kvk_status export_session(const invocation *call, kvk_snapshot *snapshot)
{
    const char *path = call->operands[2];
    const kvk_session *session = NULL;
    TRY(store_find(snapshot, call->operands[1], &session));
    kvk_export_options options = kvk_export_options_init();
    options.format = format_of(call);
    options.mlx_layout = flags.mlx_layout;
    options.model = flags.model;
    options.layer = flags.layer;
    options.tensor = flags.tensor;
    options.range = flags.range;
    options.flash_attention = flags.flash_attention;
    options.streams = (uint32_t)flags.streams;
    options.slot_version = (uint32_t)flags.slot_version;
    if (flags.mode)
        options.mode = flags.mode;
    options.progress = progress_begin("exporting");
    TRY(progress_end(kvk_export(session, path, &options)));
    return report(call, session, path);
}

static kvk_status check(const invocation *call)
{
    if (strcmp(call->operands[2], "-") == 0)
        return kvk_fail(KVK_INVALID, "export needs a file, and cannot write to standard output");
    bool names_server =
        flags.flash_attention != KVK_FLASH_AS_SAVED || flags.streams > 0 || flags.slot_version > 0;
    if (names_server && flags.format != KVK_FORMAT_LLAMA_SLOT)
        return kvk_fail(KVK_INVALID,
                        "--flash-attn, --streams and --slot-version need --format llama-slot");
    if ((flags.mlx_layout != KVK_MLX_AS_SAVED || flags.model) && flags.format != KVK_FORMAT_MLX)
        return kvk_fail(KVK_INVALID, "%s needs --format mlx",
                        flags.model ? "--model" : "--mlx-layout");
    bool whole = flags.range.begin == 0 && flags.range.end == INT64_MAX;
    if ((!whole || flags.layer != KVK_UNSET || flags.tensor) && format_of(call) != KVK_FORMAT_NPY)
        return kvk_fail(KVK_INVALID, "--layer, --tensor and --range need --format npy");
    if (flags.streams > KVK_MAX_STREAMS)
        return kvk_fail(KVK_INVALID, "--streams is past the limit of %d", KVK_MAX_STREAMS);
    if (flags.slot_version > KVK_LAST_SLOT_VERSION ||
        (flags.slot_version > 0 && flags.slot_version < KVK_FIRST_SLOT_VERSION))
        return kvk_fail(KVK_INVALID, "--slot-version must be from %d to %d", KVK_FIRST_SLOT_VERSION,
                        KVK_LAST_SLOT_VERSION);
    return KVK_OK;
}

static kvk_status run(const invocation *call)
{
    return store_read(call, export_session);
}

const command export_command = {
    .name = "export",
    .operands = {"STORE", "SESSION", "FILE"},
    .summary = "Write a session to a file",
    .details = "FILE is replaced atomically: after a failure, what was there is still there.\n"
               "As safetensors, importing it again loses nothing. A llama-slot file must suit\n"
               "the server. By default it is laid out as the file that was last imported, or\n"
               "else for flash attention and one stream. An npy file, the default for *.npy,\n"
               "is one array of [layers, tensors, heads, tokens, head size]; --layer and\n"
               "--tensor each remove their axis. An mlx file names the session's model only if\n"
               "that name says everything about the cache; otherwise give --model.",
    .example = "kvkeep export cache chat chat.safetensors",
    .access = KVK_INSPECT,
    .flags =
        {
            {"format", "NAME", parse_format, &flags.format,
             "safetensors (default), llama-slot, mlx or npy"},
            {"layer", "L", parse_natural, &flags.layer, "npy: only this layer"},
            {"tensor", "NAME", parse_text, &flags.tensor, "npy: only this tensor, such as keys"},
            {"range", "A:B", parse_range, &flags.range, "npy: only positions from A and below B"},
            {"mlx-layout", "0.31|0.32", parse_mlx_layout, &flags.mlx_layout,
             "mlx-lm's release (default: as imported, or 0.32)"},
            {"model", "NAME", parse_text, &flags.model, "mlx: the model that mlx-lm is to load"},
            {"flash-attn", "on|off", parse_flash_attention, &flags.flash_attention,
             "llama-slot: the server's flash attention"},
            {"streams", "N", parse_positive, &flags.streams,
             "llama-slot: its --parallel, or 1 if unified"},
            {"slot-version", "N", parse_positive, &flags.slot_version,
             "2 for llama.cpp 9222, 3 for 10705, 4 for 1.0.0"},
            {"mode", "OCTAL", parse_mode, &flags.mode, "permissions of the file (default 600)"},
        },
    .check = check,
    .run = run,
};
