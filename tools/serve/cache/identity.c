#include "serve/cache/identity.h"

#include "base/fields.h"
#include "ggml/mapping.h"
#include "ggml/types.h"

#include <limits.h>
#include <sha2.h>
#include <stdio.h>
#include <unistd.h>

enum {
    STRETCHING = 1 << 16
};

static const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* The stamp comes first, so that a change during the digest shows. */
static kvk_status watch(identity *server, const char *path, bool digested)
{
    loaded_file *file = NULL;
    struct stat now;
    ALLOC(&server->memory, file, 1);
    if (stat(path, &now) != 0)
        return fail_errno(path);
    *file =
        (loaded_file){server->files, arena_string(&server->memory, path), kvg_stamp_of(&now), {""}};
    if (!file->path)
        return FAIL_MEMORY();
    server->files = file;
    return digested ? kvg_digest_files(server->store, &path, 1, &file->digest) : KVK_OK;
}

static kvk_status read_probe(identity *server, const server_facts *facts)
{
    const char *path = text_at(facts->props, "model_path");
    kvk_prompt described = kvk_prompt_init(NULL, NULL, 0);
    if (path[0] == '\0')
        return FAIL(KVK_UNSUPPORTED, "the server's /props does not name the model's file");
    TRY(kvg_model_read(path, &server->memory, &server->gguf));
    for (size_t i = 0; i < server->gguf.path_count; i++)
        TRY(watch(server, server->gguf.paths[i], false));
    TRY(kvk_file_open(facts->probe, &server->probe));
    TRY(kvk_file_use_gguf(server->probe, path));
    TRY(kvk_file_describe(server->probe, server->store, &described));
    server->model = *described.model;
    server->layout = described.layout;
    return kvk_file_slot(server->probe, &server->slot);
}

static kvk_status read_adapters(identity *server, const json_t *listed)
{
    server->adapter_count = json_array_size(listed);
    ALLOC(&server->memory, server->adapters, server->adapter_count);
    for (size_t i = 0; i < server->adapter_count; i++) {
        const json_t *entry = json_array_get(listed, i);
        TRY(watch(server, text_at(entry, "path"), true));
        server->adapters[i] =
            (adapter){server->files, (float)json_number_value(json_object_get(entry, "scale")),
                      json_object_get(entry, "alora_invocation_tokens") != NULL};
    }
    return KVK_OK;
}

/* An unknown option may hold a secret, so its digest is made slow to guess at. */
static kvk_status add_settings(identity *server, setting_kind kind, kvg_fields *to, bool *any)
{
    static const char *const keys[SETTING_KINDS] = {"overrides", "control_vectors", "shards",
                                                    "configuration", "other_options"};
    char hex[SHA256_DIGEST_STRING_LENGTH];
    SHA2_CTX sum;
    SHA256Init(&sum);
    *any = false;
    for (const setting *at = server->options.settings; at; at = at->next) {
        if (at->kind != kind)
            continue;
        /* The file of an unknown option may be one that the server writes. */
        kvg_digest digest = {""};
        if (at->is_file && kind < SETTING_CONFIGURED) {
            TRY(watch(server, at->text, true));
            digest = server->files->digest;
        } else if (at->is_file) {
            TRY(kvg_digest_files(server->store, &at->text, 1, &digest));
        }
        const char *text = at->is_file ? digest.hex : at->text;
        SHA256Update(&sum, (const uint8_t *)text, strlen(text) + 1);
        *any = true;
    }
    for (int i = 0; *any && kind >= SETTING_CONFIGURED && i < STRETCHING; i++) {
        SHA2_CTX so_far = sum;
        SHA256Update(&sum, (const uint8_t *)SHA256End(&so_far, hex), sizeof hex);
    }
    return *any ? kvg_add_field(to, keys[kind], "%.32s", SHA256End(&sum, hex)) : KVK_OK;
}

static bool find_program(const char *name, char path[PATH_MAX])
{
    char found[PATH_MAX];
    if (strchr(name, '/'))
        return realpath(name, path) != NULL;
    for (const char *at = getenv("PATH"); at && *at; at += strspn(at, ":")) {
        int length = (int)strcspn(at, ":");
        (void)snprintf(found, sizeof found, "%.*s/%s", length, at, name);
        if (access(found, X_OK) == 0)
            return realpath(found, path) != NULL;
        at += length;
    }
    return false;
}

static bool is_script(const char *path)
{
    char start[2] = "";
    FILE *file = fopen(path, "re");
    bool script = file && fread(start, sizeof start, 1, file) == 1 && memcmp(start, "#!", 2) == 0;
    if (file)
        (void)fclose(file);
    return script;
}

/* A build from an archive of the source has no number and no commit, so its code stands for it. A
 * script may give the server options of its own. */
static kvk_status add_build(identity *server, const server_facts *facts, kvg_fields *to)
{
    static const char *const libraries[] = {"", "/../lib", "/../lib64"};
    const char *build = text_at(facts->props, "build_info");
    TRY(kvg_add_field(to, "build", "%s, slot version %" PRIu32, build, server->slot->version));
    char program[PATH_MAX], library[PATH_MAX + 32];
    const char *paths[] = {program, library};
    bool found = facts->arguments[0] && find_program(facts->arguments[0], program);
    if (build[0] != '\0' && !strstr(build, "unknown") && !(found && is_script(program)))
        return KVK_OK;
    if (!found)
        return FAIL(KVK_UNSUPPORTED, "the server tells no build, and its program cannot be found");
    bool shared = false;
    for (size_t i = 0; !shared && i < sizeof libraries / sizeof *libraries; i++) {
        (void)snprintf(library, sizeof library, "%.*s%s/libllama.so",
                       (int)(strrchr(program, '/') - program), program, libraries[i]);
        shared = access(library, R_OK) == 0;
    }
    kvg_digest digest;
    TRY(kvg_digest_files(server->store, paths, shared ? 2 : 1, &digest));
    return kvg_add_field(to, "program", "%s", digest.hex);
}

static kvk_status add_options(identity *server, const server_facts *facts, kvg_fields *to)
{
    const server_options *options = &server->options;
    const json_t *defaults = json_object_get(facts->props, "default_generation_settings");
    int64_t cells = json_integer_value(json_object_get(defaults, "n_ctx"));
    bool any[SETTING_KINDS];
    for (setting_kind kind = 0; kind < SETTING_KINDS; kind++)
        TRY(add_settings(server, kind, to, &any[kind]));
    if (any[SETTING_CONTROL_VECTOR])
        TRY(kvg_add_field(to, "control_vector_layers", "%" PRId64 " to %" PRId64,
                          options->vector_layers[0], options->vector_layers[1]));
    kvg_settings settings = {.rope = options->rope, .sequence_cells = (uint32_t)cells};
    settings.overrides = any[SETTING_OVERRIDE] ? &(kvg_override){0} : NULL;
    TRY(kvg_add_settings(to, &settings, &server->gguf, NULL, server->store));
    /* The server may show a slot less of the context than RoPE goes by. */
    int64_t original = server->gguf.original_length;
    if (server->gguf.long_rope && cells <= original && options->context > original)
        TRY(kvg_add_field(to, "context", "%" PRId64, options->context));
    if (options->swa_full && server->slot->slides)
        TRY(kvg_add_field(to, "swa_full", "true"));
    const char *rotation = kvf_field_text(to->at, to->count, KVG_ROTATION);
    return options->unrotated && strcmp(rotation, "unknown") == 0
               ? kvg_add_field(to, "rotation_disabled", "true")
               : KVK_OK;
}

static kvk_status copy_fields(arena *memory, const kvk_field *fields, size_t count,
                              kvg_fields **copy)
{
    if (!(*copy = kvg_fields_new(memory)))
        return FAIL_MEMORY();
    memcpy((*copy)->at, fields, count * sizeof *fields);
    (*copy)->count = count;
    return KVK_OK;
}

/* The probe's numbers show gross changes that no field tells of. Adapters are no such change. */
static kvk_status add_notes(identity *server, kvg_fields *to)
{
    TRY(kvg_add_field(to, KVG_SLOT_VERSION, "%" PRIu32, server->slot->version));
    for (size_t i = 0; i < server->adapter_count; i++)
        if (server->adapters[i].scale != 0)
            return KVK_OK;
    kvk_probe probe;
    TRY(kvk_file_probe(server->probe, &probe));
    return kvg_add_field(to, KVK_PROBE_NOTE, "%s", probe.text);
}

kvk_status identity_make(kvk_store *store, const server_facts *facts, identity *server)
{
    *server = (identity){.store = store, .lock = PTHREAD_MUTEX_INITIALIZER};
    kvk_model *model = &server->model;
    kvg_fields *fields = NULL, *notes = NULL;
    TRY(options_read(facts->arguments, &server->memory, &server->options));
    TRY(read_probe(server, facts));
    TRY(read_adapters(server, facts->adapters));
    TRY(copy_fields(&server->memory, model->fields, model->field_count, &fields));
    TRY(copy_fields(&server->memory, model->notes, model->note_count, &notes));
    TRY(add_build(server, facts, fields));
    TRY(add_options(server, facts, fields));
    TRY(add_notes(server, notes));
    *model = (kvk_model){model->name, fields->at, fields->count, notes->at, notes->count};
    return KVK_OK;
}

void identity_free(identity *server)
{
    kvk_file_close(server->probe);
    arena_free(&server->memory);
    pthread_mutex_destroy(&server->lock);
}

/* The server keeps what it has loaded if a file is moved or deleted. If one has other bytes, it may
 * have those by now: through its map, or after a sleep. */
static kvk_status check_files(identity *server)
{
    const kvk_model *model = &server->model;
    for (loaded_file *file = server->files; file && !server->changed; file = file->next) {
        struct stat now;
        if (stat(file->path, &now) != 0)
            continue;
        kvg_stamp stamp = kvg_stamp_of(&now);
        if (memcmp(&stamp, &file->stamp, sizeof stamp) == 0)
            continue;
        bool weights = file->digest.hex[0] == '\0';
        const char *loaded = kvf_field_text(model->fields, model->field_count, "weights");
        kvg_digest digest;
        TRY(kvg_digest_files(server->store, weights ? server->gguf.paths : &file->path,
                             weights ? server->gguf.path_count : 1, &digest));
        file->stamp = stamp;
        if (strcmp(digest.hex, weights ? loaded : file->digest.hex) != 0)
            server->changed = file->path;
    }
    if (!server->changed)
        return KVK_OK;
    return FAIL(KVK_WRONG_MODEL, "%s has changed since the server loaded it; restart the server",
                server->changed);
}

/* As the server reads such a list: the last entry counts, and an adapter with none is off. */
static float scale_of(const identity *server, const json_t *adapters, size_t id)
{
    double scale = 0;
    for (size_t i = 0; i < json_array_size(adapters); i++) {
        const json_t *entry = json_array_get(adapters, i), *named = json_object_get(entry, "id");
        if (json_is_number(named) && json_number_value(named) == (double)id)
            scale = json_number_value(json_object_get(entry, "scale"));
    }
    return adapters ? (float)scale : server->adapters[id].scale;
}

bool identity_is_activated(const identity *server, const json_t *adapters)
{
    for (size_t id = 0; id < server->adapter_count; id++)
        if (server->adapters[id].invoked && scale_of(server, adapters, id) != 0)
            return true;
    return false;
}

kvk_status identity_model(identity *server, const json_t *adapters, arena *memory, kvk_model *model)
{
    pthread_mutex_lock(&server->lock);
    kvk_status status = check_files(server);
    pthread_mutex_unlock(&server->lock);
    TRY(status);
    kvg_fields *fields = NULL;
    *model = server->model;
    TRY(copy_fields(memory, model->fields, model->field_count, &fields));
    for (size_t id = 0; id < server->adapter_count; id++)
        TRY(kvg_add_lora(fields, fields->count - model->field_count,
                         &server->adapters[id].file->digest, scale_of(server, adapters, id)));
    model->fields = fields->at;
    model->field_count = fields->count;
    return KVK_OK;
}
