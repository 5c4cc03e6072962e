#include "serve/cache/options.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define VARIABLE "LLAMA_ARG_"

enum {
    NAME_ROOM = 80
};

/* In the order in which the server reads their variables. */
typedef enum option {
    CONTEXT,
    KEEP,
    SWA_FULL,
    ROPE_SCALING,
    ROPE_SCALE,
    FREQ_BASE,
    FREQ_SCALE,
    YARN_CONTEXT,
    YARN_EXT,
    YARN_ATTN,
    YARN_SLOW,
    YARN_FAST,
    SHIFT,
    NO_SHIFT,
    REUSE,
    OVERRIDE,
    VECTOR,
    VECTOR_SCALED,
    VECTOR_LAYERS,
    SHARD,
    OPTIONS
} option;

static const struct {
    const char *name, *alias, *variable;
    int values;
} known[OPTIONS] = {
    [CONTEXT] = {"ctx-size", "c", VARIABLE "CTX_SIZE", 1},
    [KEEP] = {"keep", .values = 1},
    [SWA_FULL] = {"swa-full", NULL, VARIABLE "SWA_FULL", 0},
    [ROPE_SCALING] = {"rope-scaling", "rope-scaling-type", VARIABLE "ROPE_SCALING_TYPE", 1},
    [ROPE_SCALE] = {"rope-scale", NULL, VARIABLE "ROPE_SCALE", 1},
    [FREQ_BASE] = {"rope-freq-base", NULL, VARIABLE "ROPE_FREQ_BASE", 1},
    [FREQ_SCALE] = {"rope-freq-scale", NULL, VARIABLE "ROPE_FREQ_SCALE", 1},
    [YARN_CONTEXT] = {"yarn-orig-ctx", NULL, VARIABLE "YARN_ORIG_CTX", 1},
    [YARN_EXT] = {"yarn-ext-factor", NULL, VARIABLE "YARN_EXT_FACTOR", 1},
    [YARN_ATTN] = {"yarn-attn-factor", NULL, VARIABLE "YARN_ATTN_FACTOR", 1},
    [YARN_SLOW] = {"yarn-beta-slow", NULL, VARIABLE "YARN_BETA_SLOW", 1},
    [YARN_FAST] = {"yarn-beta-fast", NULL, VARIABLE "YARN_BETA_FAST", 1},
    [SHIFT] = {"context-shift", NULL, VARIABLE "CONTEXT_SHIFT", 0},
    [NO_SHIFT] = {"no-context-shift", NULL, VARIABLE "NO_CONTEXT_SHIFT", 0},
    [REUSE] = {"cache-reuse", NULL, VARIABLE "CACHE_REUSE", 1},
    [OVERRIDE] = {"override-kv", .values = 1},
    [VECTOR] = {"control-vector", .values = 1},
    [VECTOR_SCALED] = {"control-vector-scaled", .values = 1},
    [VECTOR_LAYERS] = {"control-vector-layer-range", .values = 2},
    [SHARD] = {"shard", "ple", VARIABLE "SHARD", 1},
};

/* An option's name, from any of its spellings: "--top_k", "top-k" or "LLAMA_ARG_TOP_K". */
static void name_of(const char *word, size_t length, char name[NAME_ROOM])
{
    bool variable = strncmp(word, VARIABLE, strlen(VARIABLE)) == 0;
    size_t skipped = variable ? strlen(VARIABLE) : strspn(word, "-");
    (void)snprintf(name, NAME_ROOM, "%.*s", (int)(length - skipped), word + skipped);
    for (char *at = name; *at; at++)
        *at = (char)(*at == '_' ? '-' : variable ? tolower((unsigned char)*at) : *at);
}

static option option_named(const char *name)
{
    option id = 0;
    while (id < OPTIONS && strcmp(name, known[id].name) != 0 &&
           (!known[id].alias || strcmp(name, known[id].alias) != 0))
        id++;
    return id;
}

static bool is_on(const char *value)
{
    return strcmp(value, "1") == 0 || strcmp(value, "on") == 0 || strcmp(value, "true") == 0 ||
           strcmp(value, "enabled") == 0;
}

static kvk_status add(server_options *to, setting_kind kind, const char *text, bool is_file)
{
    setting *added = NULL;
    ALLOC(to->memory, added, 1);
    *added = (setting){NULL, kind, arena_string(to->memory, text), is_file};
    *to->last = added;
    to->last = &added->next;
    to->other_window |= strstr(text, "sliding_window") != NULL && !is_file;
    return added->text ? KVK_OK : FAIL_MEMORY();
}

/* Moves *list past its first item, which it ends and frees of quotes. */
static char *next_item(char **list)
{
    char *item = *list, *from = item, *to = item;
    for (bool quoted = false; *from && (quoted || *from != ','); from++) {
        if (*from == '"' && (quoted ? from[1] != '"' : to == item))
            quoted = !quoted;
        else
            *to++ = *(from += quoted && *from == '"');
    }
    *list = *from ? from + 1 : NULL;
    *to = '\0';
    return item;
}

static bool is_file(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode);
}

/* A list of which any item may be a file, or a file and its scale. */
static kvk_status add_list(server_options *to, setting_kind kind, const char *value, bool scaled)
{
    char *list = arena_string(to->memory, value), scale[32];
    if (!list)
        return FAIL_MEMORY();
    bool files = kind == SETTING_CONTROL_VECTOR || kind == SETTING_SHARD;
    while (list) {
        char *item = next_item(&list), *colon = scaled ? strrchr(item, ':') : NULL;
        if (colon)
            *colon++ = '\0';
        TRY(add(to, kind, item, files || (kind != SETTING_OVERRIDE && is_file(item))));
        (void)snprintf(scale, sizeof scale, "%.9g", colon ? (double)strtof(colon, NULL) : 1);
        if (files || colon)
            TRY(add(to, kind, files ? scale : colon, false));
    }
    return KVK_OK;
}

static kvk_status take(server_options *to, option id, char *const *values)
{
    const char *value = known[id].values > 0 ? values[0] : "";
    kvg_rope *rope = &to->rope;
    float *reals[OPTIONS] = {
        [FREQ_BASE] = &rope->freq_base,      [FREQ_SCALE] = &rope->freq_scale,
        [YARN_EXT] = &rope->yarn_ext_factor, [YARN_ATTN] = &rope->yarn_attn_factor,
        [YARN_SLOW] = &rope->yarn_beta_slow, [YARN_FAST] = &rope->yarn_beta_fast};
    int64_t number = strtoll(value, NULL, 10);
    switch (id) {
    case CONTEXT:
        to->context = number;
        break;
    case KEEP:
        to->shifting.keep = number;
        break;
    case SWA_FULL:
        to->swa_full = true;
        break;
    case ROPE_SCALING:
        rope->scaling_type = strcmp(value, "none") == 0 ? 0 : strcmp(value, "linear") == 0 ? 1 : 2;
        break;
    case ROPE_SCALE:
        rope->freq_scale = 1 / strtof(value, NULL);
        break;
    case YARN_CONTEXT:
        rope->yarn_orig_ctx = (uint32_t)number;
        break;
    case SHIFT:
    case NO_SHIFT:
        to->shifting.context_shift = id == SHIFT;
        break;
    case REUSE:
        to->shifting.reuse = number != 0;
        break;
    case OVERRIDE:
        return add_list(to, SETTING_OVERRIDE, value, false);
    case VECTOR:
    case VECTOR_SCALED:
        return add_list(to, SETTING_CONTROL_VECTOR, value, id == VECTOR_SCALED);
    case VECTOR_LAYERS:
        to->vector_layers[0] = number;
        to->vector_layers[1] = strtoll(values[1], NULL, 10);
        break;
    case SHARD:
        return add_list(to, SETTING_SHARD, value, false);
    default:
        *reals[id] = strtof(value, NULL);
    }
    return KVK_OK;
}

static kvk_status read_arguments(server_options *to, char *const *words)
{
    while (*words) {
        char name[NAME_ROOM] = "";
        const char *word = *words++;
        if (word[0] == '-')
            name_of(word, strlen(word), name);
        option id = option_named(name);
        int values = id < OPTIONS ? known[id].values : 0, given = 0;
        if (id == OPTIONS && !option_is_harmless(name, &values))
            TRY(add_list(to, SETTING_UNKNOWN, word, true));
        while (given < values && words[given])
            given++;
        if (id < OPTIONS && given == values)
            TRY(take(to, id, words));
        words += given;
    }
    return KVK_OK;
}

/* Beside its options, llama.cpp has switches, all of which take a small number. */
static bool is_unknown_variable(const char *entry)
{
    char name[NAME_ROOM];
    size_t length = strcspn(entry, "=");
    const char *value = entry + length + (entry[length] != '\0');
    int values = 0;
    if (strncmp(entry, "LLAMA_", strlen("LLAMA_")) != 0)
        return false;
    name_of(entry, length, name);
    if (strncmp(entry, VARIABLE, strlen(VARIABLE)) == 0)
        return option_named(name) == OPTIONS && !option_is_harmless(name, &values);
    static const char *const harmless[] = {"-API-KEY", "-LOG-",   "-DEBUG",           "-TRACE",
                                           "-OFFLINE", "-SERVER", "-ATTN-ROT-DISABLE"};
    for (size_t i = 0; i < sizeof harmless / sizeof *harmless; i++)
        if (strstr(name, harmless[i]))
            return false;
    return is_on(value) || (strlen(value) <= 2 && isdigit((unsigned char)value[0]));
}

static kvk_status read_environment(server_options *to)
{
    for (option id = 0; id < OPTIONS; id++) {
        char *value = known[id].variable ? getenv(known[id].variable) : NULL;
        if (value && (known[id].values > 0 || is_on(value)))
            TRY(take(to, id, (char *[]){value, value}));
    }
    const char *unrotated = getenv("LLAMA_ATTN_ROT_DISABLE");
    to->unrotated = unrotated && strtol(unrotated, NULL, 10) != 0;
    /* In order, since a shell gives them in any. */
    for (const char *taken = "";;) {
        const char *next = NULL;
        for (char **entry = environ; *entry; entry++)
            if (strcmp(*entry, taken) > 0 && (!next || strcmp(*entry, next) < 0) &&
                is_unknown_variable(*entry))
                next = *entry;
        if (!(taken = next))
            return KVK_OK;
        TRY(add(to, SETTING_UNKNOWN, next, false));
        TRY(add_list(to, SETTING_UNKNOWN, next + strcspn(next, "=") + 1, true));
    }
}

/* Since the build may ignore it, a line only tells caches apart, or makes the proxy more careful.
 */
static kvk_status read_line(server_options *to, char *line, bool *applies)
{
    char name[NAME_ROOM];
    line += strspn(line, " \t");
    size_t end = strcspn(line, ";#\r\n");
    while (end > 0 && isspace((unsigned char)line[end - 1]))
        end--;
    line[end] = '\0';
    if (line[0] == '[')
        *applies = strchr(line, '*') || strstr(line, "default");
    if (!*applies || !strchr(line, '=') || line[0] == '[')
        return KVK_OK;
    size_t length = strcspn(line, " \t=");
    const char *value = line + length + strspn(line + length, " \t=");
    name_of(line, length, name);
    option id = option_named(name);
    int values = 0;
    to->swa_full |= id == SWA_FULL && is_on(value);
    to->shifting.context_shift |= id == SHIFT || id == NO_SHIFT;
    to->shifting.reuse |= id == REUSE;
    if (id == CONTEXT)
        to->context = strtoll(value, NULL, 10);
    if (id == CONTEXT || id == KEEP || id == SHIFT || id == NO_SHIFT || id == REUSE ||
        option_is_harmless(name, &values))
        return KVK_OK;
    TRY(add(to, SETTING_CONFIGURED, name, false));
    return add_list(to, SETTING_CONFIGURED, value, id != OVERRIDE);
}

static kvk_status read_configuration(server_options *to, const char *folder, const char *below)
{
    char path[PATH_MAX], *line = NULL;
    (void)snprintf(path, sizeof path, "%s%s/llama.cpp/config.ini", folder ? folder : "", below);
    FILE *file = is_file(path) ? fopen(path, "re") : NULL;
    if (!file)
        return KVK_OK;
    size_t room = 0;
    kvk_status status = KVK_OK;
    for (bool applies = true; status == KVK_OK && getline(&line, &room, file) >= 0;)
        status = read_line(to, line, &applies);
    free(line);
    (void)fclose(file);
    return status;
}

kvk_status options_read(char *const *arguments, arena *memory, server_options *options)
{
    *options = (server_options){memory, KVG_DEFAULT_ROPE, .vector_layers = {-1, -1}};
    options->last = &options->settings;
    const char *own = getenv("XDG_CONFIG_HOME");
    TRY(read_configuration(options, "/etc", ""));
    TRY(own && own[0] ? read_configuration(options, own, "")
                      : read_configuration(options, getenv("HOME"), "/.config"));
    TRY(read_environment(options));
    return read_arguments(options, arguments + (arguments[0] != NULL));
}
