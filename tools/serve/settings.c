#include "serve/settings.h"

#include "common/memory.h"
#include "kvkeep/serve/serve.h"
#include "serve/journal.h"

#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum {
    HOST,
    PORT,
    TLS_KEY,
    TLS_CERTIFICATE,
    SLOT_FOLDER
};

static const kvk_field taken_over[] = {
    [HOST] = {"--host", "LLAMA_ARG_HOST"},
    [PORT] = {"--port", "LLAMA_ARG_PORT"},
    [TLS_KEY] = {"--ssl-key-file", "LLAMA_ARG_SSL_KEY_FILE"},
    [TLS_CERTIFICATE] = {"--ssl-cert-file", "LLAMA_ARG_SSL_CERT_FILE"},
    [SLOT_FOLDER] = {"--slot-save-path", "LLAMA_ARG_SLOT_SAVE_PATH"},
};

static json_t *configuration; /* of the config.ini files, by option or variable */

/* The server takes _ for - in an option's name. */
static bool spells(const char *word, const char *name)
{
    if (!name || word[0] != '-')
        return false;
    for (; *word && (*word == '_' ? '-' : *word) == *name; word++)
        name++;
    return !*word && !*name;
}

static const char *text_or(const char *text, const char *otherwise)
{
    return text && *text ? text : otherwise;
}

static void read_configuration(const char *home, const char *below)
{
    char path[PATH_MAX], line[4096];
    snprintf(path, sizeof path, "%s%s/llama.cpp/config.ini", home, below);
    FILE *file = fopen(path, "re");
    for (bool applies = true; file && fgets(line, sizeof line, file);) {
        size_t length = strcspn(line, ";#\r\n");
        while (length > 0 && strchr(" \t", line[length - 1]))
            length--;
        line[length] = '\0';
        char *value = line;
        const char *key = strsep(&value, " \t=");
        if (*key == '[')
            applies = strcmp(key, "[*]") == 0 || strcmp(key, "[default]") == 0;
        else if (applies && value)
            json_object_set_new(configuration, key, json_string(value + strspn(value, " \t=")));
    }
    if (file)
        fclose(file);
}

static const char *configured(const char *name)
{
    return name ? json_string_value(json_object_get(configuration, name + strspn(name, "-")))
                : NULL;
}

/* An option's value where the command line does not give it. */
static const char *preset(const char *name, const char *alias, const char *variable)
{
    if (variable && getenv(variable))
        return getenv(variable);
    return text_or(configured(name), text_or(configured(alias), configured(variable)));
}

const char *server_option(char *const *arguments, const char *name, const char *alias,
                          const char *variable)
{
    const char *value = preset(name, alias, variable);
    for (char *const *word = arguments + 1; word[0] && word[1]; word++)
        if (spells(*word, name) || spells(*word, alias))
            value = *++word;
    return value;
}

static bool is_switched_on(char *const *arguments, const char *name, const char *alias,
                           const char *variable)
{
    static const char *const yes[] = {"1", "on", "true", "enabled"};
    for (char *const *word = arguments + 1; *word; word++)
        if (spells(*word, name) || spells(*word, alias))
            return true;
    for (size_t i = 0; i < COUNT(yes); i++)
        if (strcmp(text_or(preset(name, alias, variable), ""), yes[i]) == 0)
            return true;
    return false;
}

static bool has_tools(char *const *words)
{
    return text_or(server_option(words, "--tools", NULL, "LLAMA_ARG_TOOLS"), NULL) ||
           server_option(words, "--mcp-servers-config", NULL, "LLAMA_ARG_MCP_SERVERS_CONFIG") ||
           server_option(words, "--mcp-servers-json", NULL, "LLAMA_ARG_MCP_SERVERS_JSON") ||
           is_switched_on(words, "--agent", "-ag", "LLAMA_ARG_AGENT") ||
           is_switched_on(words, "--ui-mcp-proxy", "--webui-mcp-proxy", "LLAMA_ARG_UI_MCP_PROXY");
}

/* The list is a row of CSV. */
static char *first_key_of_list(const char *list)
{
    list += strspn(list, ",");
    char *key = must(calloc(strlen(list) + 1, 1));
    bool quoted = *list == '"';
    size_t length = 0;
    for (const char *at = list + quoted; *at && (quoted || *at != ','); at++) {
        if (quoted && *at == '"' && at[1] != '"') {
            quoted = false;
            continue;
        }
        at += quoted && *at == '"';
        key[length++] = *at;
    }
    if (length > 0)
        return key;
    free(key);
    return NULL;
}

/* Reading a pipe would take the keys away from the server, which would then ask for none. */
static kvk_status first_key_of_file(const char *path, const char **key)
{
    struct stat about;
    if (stat(path, &about) == 0 && !S_ISREG(about.st_mode))
        return FAIL(KVK_INVALID,
                    "--api-key-file %s can be read only once; give a regular file, or put the "
                    "keys in LLAMA_API_KEY",
                    path);
    FILE *file = fopen(path, "re");
    if (!file)
        return fail_errno(path);
    char *line = NULL;
    size_t capacity = 0;
    while (!*key && getline(&line, &capacity, file) > 0)
        if (line[0] != '#' && strcspn(line, "\r\n") > 0)
            *key = must(strndup(line, strcspn(line, "\r\n")));
    free(line);
    fclose(file);
    return KVK_OK;
}

static kvk_status find_key(char *const *arguments, const char **key)
{
    const char *list = server_option(arguments, "--api-key", NULL, "LLAMA_API_KEY");
    const char *file = server_option(arguments, "--api-key-file", NULL, "LLAMA_ARG_API_KEY_FILE");
    *key = list ? first_key_of_list(list) : NULL;
    return file && !*key ? first_key_of_file(file, key) : KVK_OK;
}

static const char *taken(char *const *arguments, int option)
{
    return text_or(server_option(arguments, taken_over[option].key, NULL, taken_over[option].value),
                   NULL);
}

kvk_status settings_read(char *const *arguments, const server_settings **settings)
{
    static server_settings read;
    *settings = &read;
    read.hosts = text_or(serve_flags.host, text_or(taken(arguments, HOST), "127.0.0.1"));
    TRY(parse_port(text_or(serve_flags.port, text_or(taken(arguments, PORT), "8080")), &read.port));
    /* Older servers ignore these files, so an address in them must not open the proxy to others. */
    configuration = json_object();
    const char *folder = text_or(getenv("XDG_CONFIG_HOME"), NULL);
    read_configuration("/etc", "");
    read_configuration(folder ? folder : text_or(getenv("HOME"), ""), folder ? "" : "/.config");
    read.tls_key = taken(arguments, TLS_KEY);
    read.tls_certificate = taken(arguments, TLS_CERTIFICATE);
    if (!read.tls_key != !read.tls_certificate)
        return FAIL(KVK_INVALID, "TLS needs both --ssl-key-file and --ssl-cert-file");
    if (taken(arguments, SLOT_FOLDER))
        journal_say("--slot-save-path is not used: the slots are kept in the store");
    read.prefix =
        text_or(server_option(arguments, "--api-prefix", NULL, "LLAMA_ARG_API_PREFIX"), "");
    read.origins =
        text_or(server_option(arguments, "--cors-origins", NULL, "LLAMA_ARG_CORS_ORIGINS"),
                has_tools(arguments) ? "localhost" : "*");
    TRY(find_key(arguments, &read.key));
    read.has_open_tools = has_tools(arguments) && !read.key &&
                          !is_switched_on(arguments, "--allow-unauthenticated-tools", NULL,
                                          "LLAMA_ARG_ALLOW_UNAUTHENTICATED_TOOLS");
    return KVK_OK;
}

static size_t count_words(const char *const *words)
{
    size_t count = 0;
    while (words[count])
        count++;
    return count;
}

static bool is_taken_over(const char *word)
{
    for (size_t i = 0; i < COUNT(taken_over); i++)
        if (spells(word, taken_over[i].key))
            return true;
    return false;
}

const char **settings_command_line(char *const *arguments, const char *const *added,
                                   const char *const *more)
{
    const char *const *given = (const char *const *)arguments;
    size_t most = count_words(given) + count_words(added) + count_words(more);
    const char **line = must(calloc(most + 1, sizeof *line));
    const char **end = line;
    for (; *given; given++) {
        if (is_taken_over(given[0]) && given[1])
            given++;
        else
            *end++ = *given;
    }
    end = mempcpy(end, added, count_words(added) * sizeof *line);
    memcpy(end, more, count_words(more) * sizeof *line);
    return line;
}

void settings_clear_environment(void)
{
    for (size_t i = 0; i < COUNT(taken_over); i++)
        unsetenv(taken_over[i].value);
    if (preset(taken_over[TLS_KEY].key, NULL, taken_over[TLS_KEY].value))
        setenv(taken_over[TLS_KEY].value, "", 1);
}
