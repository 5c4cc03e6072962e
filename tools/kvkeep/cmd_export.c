#include "human.h"
#include "output.h"
#include "progress.h"
#include "store.h"
#include "text.h"
#include "values.h"

#include <errno.h>
#include <kvkeep_formats.h>
#include <sys/stat.h>

static struct {
    kvk_format format;
    uint32_t mode; /* 0 leaves it to the library */
} flags = {.format = KVK_FORMAT_SAFETENSORS};

static kvk_status parse_format(const char *text, void *target)
{
    if (strcmp(text, "safetensors") != 0)
        return kvk_fail(KVK_INVALID, "this version writes only safetensors, not \"%s\"", text);
    *(kvk_format *)target = KVK_FORMAT_SAFETENSORS;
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
    output_format(": %s, %s\n", human_count(session->seq_len, "token").text,
                  human_size((uint64_t)written.st_size).text);
    return KVK_OK;
}

static kvk_status export_session(const invocation *call, kvk_snapshot *snapshot)
{
    const char *path = call->operands[2];
    const kvk_session *session = NULL;
    TRY(store_find(snapshot, call->operands[1], &session));
    kvk_export_options options = kvk_export_options_init();
    options.format = flags.format;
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
               "Importing it again loses nothing.",
    .example = "kvkeep export cache chat chat.safetensors",
    .access = KVK_INSPECT,
    .flags =
        {
            {"format", "NAME", parse_format, &flags.format, "safetensors (the default)"},
            {"mode", "OCTAL", parse_mode, &flags.mode, "permissions of the file (default 600)"},
        },
    .check = check,
    .run = run,
};
