#include "remote/aws/settings.h"

#include "base/arguments.h"

#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#define BLANKS " \t\r\n"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define FILED "=" /* no key can have this name */

enum {
    MAX_SETTING = 16384,
    MAX_NAME = 512
};

kvk_status kvr_s3_format(char **text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(text, format, arguments);
    va_end(arguments);
    if (length >= 0)
        return KVK_OK;
    *text = NULL;
    return FAIL_MEMORY();
}

bool kvr_is_true(const char *text)
{
    return text && strcasecmp(text, "true") == 0;
}

bool kvr_has_control(const char *text)
{
    for (; *text; text++)
        if ((unsigned char)*text < ' ' || *text == '\x7f')
            return true;
    return false;
}

static size_t trimmed_length(const char *text, size_t length)
{
    while (length > 0 && strchr(BLANKS, text[length - 1]))
        length--;
    return length;
}

kvk_status kvr_take(const char *text, const char *name, char **copy)
{
    if (!text)
        return KVK_OK;
    text += strspn(text, BLANKS);
    size_t length = trimmed_length(text, strlen(text));
    if (length == 0)
        return KVK_OK;
    if (length > MAX_SETTING)
        return FAIL(KVK_LIMIT, "%s is past the limit of %d bytes", name, MAX_SETTING);
    TRY(kvr_s3_format(copy, "%.*s", (int)length, text));
    if (kvr_has_control(*copy))
        return FAIL(KVK_INVALID, "%s has a line break or another control character in it", name);
    return KVK_OK;
}

static kvk_status set(json_t *section, const char *key, const char *value)
{
    value += strspn(value, BLANKS);
    json_t *text = json_stringn_nocheck(value, trimmed_length(value, strlen(value)));
    return json_object_set_new_nocheck(section, key, text) == 0 ? KVK_OK : FAIL_MEMORY();
}

/* ---- The files ---------------------------------------------------------- */

/* Not inih, which cuts a line at 200 bytes: a session token is longer. */
typedef struct reader {
    json_t *sections;
    bool is_config;
    json_t *section;
    char parent[MAX_NAME]; /* the key whose value is the indented lines that follow */
    size_t parent_indent;
} reader;

static kvk_status begin_section(reader *file, const char *title)
{
    const char *kind = "profile";
    size_t kind_length = strlen(kind), length = strcspn(title, "]");
    size_t word = strcspn(title, " \t]");
    if (file->is_config && strncmp(title, "default]", 8) != 0) {
        kind = title;
        kind_length = word;
        title += word + strspn(title + word, " \t\"'");
        length = trimmed_length(title, strcspn(title, "]\"'"));
    }
    char name[MAX_NAME];
    snprintf(name, sizeof name, "%.*s %.*s", (int)kind_length, kind, (int)length, title);
    if (!json_object_get(file->sections, name) &&
        json_object_set_new_nocheck(file->sections, name, json_object()) != 0)
        return FAIL_MEMORY();
    file->section = json_object_get(file->sections, name);
    file->parent[0] = '\0';
    if (!file->is_config && json_object_set_new(file->section, FILED, json_object()) != 0)
        return FAIL_MEMORY();
    return KVK_OK;
}

static void cut_comment(char *value)
{
    for (; *value; value++)
        if (strchr(BLANKS, *value) && (value[1] == '#' || value[1] == ';'))
            value[1] = '\0';
}

static kvk_status read_line(reader *file, char *line)
{
    if (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        line += strlen(BYTE_ORDER_MARK);
    size_t indent = strspn(line, BLANKS);
    line += indent;
    if (*line == '[')
        return begin_section(file, line + 1);
    char *value = strpbrk(line, "=:");
    if (!file->section || !value || *line == '#' || *line == ';')
        return KVK_OK;
    line[trimmed_length(line, (size_t)(value++ - line))] = '\0';
    for (char *at = line; *at; at++)
        *at = (char)(*at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at);
    if (strcmp(line, "credential_process") != 0)
        cut_comment(value);
    if (file->parent[0] && indent > file->parent_indent) {
        char key[2 * MAX_NAME];
        snprintf(key, sizeof key, "%s.%.*s", file->parent, MAX_NAME - 1, line);
        return set(file->section, key, value);
    }
    snprintf(file->parent, sizeof file->parent, "%s", value[strspn(value, BLANKS)] ? "" : line);
    file->parent_indent = indent;
    if (!file->is_config)
        TRY(set(json_object_get(file->section, FILED), line, value));
    return set(file->section, line, value);
}

/* As in AWS's tools, a file that cannot be opened counts as empty. */
static kvk_status read_file(kvr_settings *settings, const char *path, bool is_config)
{
    const char *home = "";
    if (strncmp(path, "~/", 2) == 0) {
        home = kvr_variable(settings, "HOME");
        path++;
    }
    if (!home)
        return KVK_OK;
    char *line = NULL;
    TRY(kvr_s3_format(&line, "%s%s", home, path));
    FILE *stream = fopen(line, "re");
    size_t room = strlen(line) + 1;
    reader file = {.sections = settings->sections, .is_config = is_config};
    kvk_status status = KVK_OK;
    while (stream && status == KVK_OK && getline(&line, &room, stream) > 0)
        status = read_line(&file, line);
    free(line);
    if (stream)
        fclose(stream);
    return status;
}

kvk_status kvr_settings_reread_files(kvr_settings *settings)
{
    const char *config = kvr_variable(settings, "AWS_CONFIG_FILE");
    const char *keys = kvr_variable(settings, "AWS_SHARED_CREDENTIALS_FILE");
    json_object_clear(settings->sections);
    TRY(read_file(settings, config ? config : "~/.aws/config", true));
    return read_file(settings, keys ? keys : "~/.aws/credentials", false);
}

/* ---- The environment ---------------------------------------------------- */

static kvk_status read_home(json_t *variables)
{
    const char *home = getenv("HOME");
    struct passwd entry, *user = NULL;
    char room[4096];
    if (!home && getpwuid_r(getuid(), &entry, room, sizeof room, &user) == 0 && user)
        home = user->pw_dir;
    return home ? set(variables, "HOME", home) : KVK_OK;
}

kvk_status kvr_settings_read(kvr_settings *settings)
{
    *settings = (kvr_settings){.variables = json_object(), .sections = json_object()};
    if (!settings->variables || !settings->sections)
        return FAIL_MEMORY();
    for (char **entry = environ; entry && *entry; entry++) {
        const char *value = strchr(*entry, '=');
        if (!value || (strncmp(*entry, "AWS_", 4) != 0 && strncmp(*entry, "KVKEEP_S3_", 10) != 0))
            continue;
        char name[MAX_NAME];
        snprintf(name, sizeof name, "%.*s", (int)(value - *entry), *entry);
        TRY(set(settings->variables, name, value + 1));
    }
    TRY(read_home(settings->variables));
    const char *name = kvr_variable(settings, "AWS_PROFILE");
    name = name ? name : kvr_variable(settings, "AWS_DEFAULT_PROFILE");
    settings->profile = name ? name : "default";
    return kvr_settings_reread_files(settings);
}

void kvr_settings_free(kvr_settings *settings)
{
    json_decref(settings->variables);
    json_decref(settings->sections);
    *settings = (kvr_settings){0};
}

/* ---- Looking up --------------------------------------------------------- */

const char *kvr_value(const json_t *section, const char *key)
{
    const char *value = json_string_value(json_object_get(section, key));
    return value && value[0] ? value : NULL;
}

const char *kvr_variable(const kvr_settings *settings, const char *name)
{
    return kvr_value(settings->variables, name);
}

static const json_t *section_of(const kvr_settings *settings, const char *kind, const char *name)
{
    char title[MAX_NAME];
    snprintf(title, sizeof title, "%s %s", kind, name);
    return json_object_get(settings->sections, title);
}

const json_t *kvr_profile(const kvr_settings *settings, const char *name)
{
    return section_of(settings, "profile", name);
}

const json_t *kvr_filed_keys(const json_t *profile)
{
    const json_t *filed = json_object_get(profile, FILED);
    return kvr_value(filed, "aws_access_key_id") ? filed : NULL;
}

kvk_status kvr_profile_check(const kvr_settings *settings)
{
    const json_t *profile = kvr_profile(settings, settings->profile);
    const char *services = kvr_value(profile, "services");
    if (services && !section_of(settings, "services", services))
        return FAIL(KVK_INVALID,
                    "~/.aws/config has no [services %s], which the profile \"%s\" names; add it",
                    services, settings->profile);
    if (profile || strcmp(settings->profile, "default") == 0)
        return KVK_OK;
    return FAIL(KVK_INVALID,
                "AWS_PROFILE names \"%s\", which is in neither ~/.aws/config nor "
                "~/.aws/credentials; add it, or unset the variable",
                settings->profile);
}

const char *kvr_setting(const kvr_settings *settings, const char *variable, const char *key)
{
    const char *value = kvr_variable(settings, variable);
    return value ? value : kvr_value(kvr_profile(settings, settings->profile), key);
}

const char *kvr_endpoint(const kvr_settings *settings, const char *service, const char *variable)
{
    const char *url = kvr_variable(settings, variable);
    url = url ? url : kvr_variable(settings, "AWS_ENDPOINT_URL");
    if (url || kvr_is_true(kvr_setting(settings, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
                                       "ignore_configured_endpoint_urls")))
        return url;
    const json_t *profile = kvr_profile(settings, settings->profile);
    const char *services = kvr_value(profile, "services");
    char key[32];
    snprintf(key, sizeof key, "%s.endpoint_url", service);
    url = services ? kvr_value(section_of(settings, "services", services), key) : NULL;
    return url ? url : kvr_value(profile, "endpoint_url");
}

const char *kvr_domain_of(const char *region)
{
    static const char *const partitions[][2] = {
        {"cn-", "amazonaws.com.cn"},    {"eusc-", "amazonaws.eu"},
        {"us-iso-", "c2s.ic.gov"},      {"us-isob-", "sc2s.sgov.gov"},
        {"us-isof-", "csp.hci.ic.gov"}, {"eu-isoe-", "cloud.adc-e.uk"}};
    for (size_t i = 0; i < sizeof partitions / sizeof *partitions; i++)
        if (strncmp(region, partitions[i][0], strlen(partitions[i][0])) == 0)
            return partitions[i][1];
    return "amazonaws.com";
}
