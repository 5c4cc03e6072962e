#include "common/dropped.h"
#include "common/store.h"
#include "common/values.h"
#include "kvkeep/change.h"
#include "kvkeep/progress.h"

#include <kvkeep_formats.h>

static struct {
    const char *model, *scope, *gguf;
    bool replace;
} flags;

static kvk_status import_file(const invocation *call, kvk_file *file, kvk_change *change)
{
    kvk_store *store = NULL;
    if (flags.gguf)
        TRY(kvk_file_use_gguf(file, flags.gguf));
    TRY(kvk_file_check_model(file, flags.model));
    TRY(kvk_file_check_scope(file, flags.scope));
    TRY(kvk_open(call->operands[0], &call->open, &store));
    kvk_import_options options = kvk_import_options_init();
    options.model = flags.model;
    options.scope = flags.scope;
    options.drops = dropped_collector();
    options.replace = flags.replace;
    options.progress = progress_begin("importing");
    kvk_status status = progress_end(kvk_import(store, call->operands[1], file, &options, change));
    kvk_close(store);
    return status;
}

/* The file is opened first, so that a bad one creates no store. */
static kvk_status import_path(const invocation *call, kvk_change *change)
{
    const char *path = call->operands[2];
    TRY(store_check_names(call->operands[1], flags.model, flags.scope));
    kvk_file *file = NULL;
    TRY(kvk_file_open(strcmp(path, "-") == 0 ? "/dev/stdin" : path, &file));
    kvk_status status = import_file(call, file, change);
    kvk_file_close(file);
    return status;
}

static kvk_status run(const invocation *call)
{
    kvk_change change = {0};
    TRY(change_refused(import_path(call, &change)));
    change_print(call, &change, CHANGE_ADDED);
    return KVK_OK;
}

const command import_command = {
    .name = "import",
    .operands = {"STORE", "SESSION", "FILE"},
    .summary = "Store a cache file as a session",
    .details = "FILE is safetensors, with layers.N.keys and layers.N.values of shape\n"
               "[heads, tokens, head size], a prompt cache of mlx-lm's, or a slot or\n"
               "prompt-cache file of llama.cpp's.\n"
               "If it continues the session, only what is new is stored. Otherwise it is\n"
               "refused, unless you give --replace.\n"
               "The store is created if need be.",
    .example = "kvkeep import cache copy chat.safetensors",
    .access = KVK_CREATE,
    .flags =
        {
            {"model", "NAME", parse_text, &flags.model, "the model, for a file that names none"},
            {"gguf", "FILE", parse_text, &flags.gguf, "the model that computed a llama.cpp file"},
            {"scope", "NAME", parse_text, &flags.scope,
             "the tenant; prefixes are reused only within one"},
            {"replace", NULL, parse_switch, &flags.replace,
             "replace a session that the file does not continue"},
        },
    .run = run,
};
