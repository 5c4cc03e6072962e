#include "serve/turn/request.h"

#include "common/command.h"
#include "common/memory.h"
#include "serve/turn/chat_form.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool find_route(const turn_request *from, request *read)
{
    static const struct {
        const char *path;
        route route;
    } routes[] = {
        {"/completion", ROUTE_TEXT},
        {"/completions", ROUTE_TEXT},
        {"/chat/completions", ROUTE_CHAT},
        {"/api/chat", ROUTE_CHAT},
        {"/responses", ROUTE_RESPONSES},
        {"/messages", ROUTE_MESSAGES},
        {"/infill", ROUTE_INFILL},
        {"/lora-adapters", ROUTE_ADAPTERS},
        {"/embedding", ROUTE_OTHER},
        {"/embeddings", ROUTE_OTHER},
        {"/rerank", ROUTE_OTHER},
        {"/reranking", ROUTE_OTHER},
        {"/audio/speech", ROUTE_OTHER},
        {"/audio/transcriptions", ROUTE_OTHER},
        {"/tts", ROUTE_OTHER},
        {"/systemone", ROUTE_OTHER},
        {"/predict", ROUTE_OTHER},
    };
    if (strcmp(from->method, "POST") != 0)
        return false;
    if (strncmp(from->path, "/slots/", 7) == 0) {
        long slot = strtol(from->path + 7, NULL, 10);
        read->route = ROUTE_ERASE;
        read->slot = slot >= 0 && slot <= INT_MAX ? (int)slot : -1;
        return true;
    }
    const char *path = from->path + (strncmp(from->path, "/v1/", 4) == 0 ? 3 : 0);
    for (size_t i = 0; i < COUNT(routes); i++) {
        read->route = routes[i].route;
        if (strcmp(path, routes[i].path) == 0)
            return true;
    }
    return false;
}

/* False if the server's parser will refuse it too. That one also takes a byte order mark, a final
 * NUL, a form, a NUL in a key and any depth. */
static bool parse(const turn_request *from, request *read)
{
    json_error_t error;
    if (from->size == 0)
        return false;
    read->given = json_loadb(from->body, from->size, JSON_ALLOW_NUL, &error);
    read->verbatim = read->given != NULL;
    if (!read->given && json_error_code(&error) == json_error_numeric_overflow)
        read->given =
            json_loadb(from->body, from->size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &error);
    if (read->given)
        return json_is_object(read->given);
    enum json_error_code code = json_error_code(&error);
    return code == json_error_null_byte_in_key || code == json_error_stack_overflow ||
           from->body[0] == '\xef' || memchr(from->body, 0, from->size) ||
           memmem(from->body, from->size, "\r\n--", 4);
}

static int add_to_hash(const char *bytes, size_t size, void *context)
{
    uint64_t *hash = context;
    for (size_t i = 0; i < size; i++)
        *hash = *hash * 31 + (unsigned char)bytes[i];
    return 0;
}

/* The hash only helps to find the slot that has the same image. The server checks for itself. */
static void mark_media(request *read)
{
    json_t *message, *part;
    size_t i, k;
    json_array_foreach(json_object_get(read->body, "messages"), i, message)
    {
        json_t *parts = json_object_get(message, "content");
        json_array_foreach(parts, k, part)
        {
            const char *type = json_string_value(json_object_get(part, "type"));
            if (!type || !(strstr(type, "image") || strstr(type, "audio") || strstr(type, "video")))
                continue;
            uint64_t hash = 0;
            json_dump_callback(part, add_to_hash, &hash, JSON_COMPACT);
            json_t *mark = json_sprintf(MEDIA_MARK "%" PRIx64, hash);
            json_array_set_new(parts, k, json_pack("{ssso}", "type", "text", "text", mark));
            read->media_at = read->media_at < 0 ? (int64_t)i : read->media_at;
            read->verbatim = false;
        }
    }
}

json_t *request_prompt(const request *read)
{
    json_t *prompt = json_object_get(read->body, "prompt"), *item;
    size_t i;
    json_array_foreach(prompt, i, item)
    {
        if (json_is_number(item))
            return prompt;
    }
    if (json_array_size(prompt) > 1)
        return NULL;
    return json_is_array(prompt) ? json_array_get(prompt, 0) : prompt;
}

/* The server also makes a number of true, and wraps one that is too large. */
static bool is_odd(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    double number = json_number_value(value);
    return value && !json_is_null(value) &&
           !(json_is_number(value) && number >= -1 && number <= INT_MAX && number == (int)number);
}

static const char *why_it_spreads(const request *read)
{
    static const char *const numbers[] = {"id_slot", "n", "n_cmpl", "n_cache_reuse", "n_keep"};
    const json_t *body = read->body, *extra = json_object_get(read->given, "extra_params");
    bool odd = false;
    bool overridden = json_object_get(extra, "cache_prompt") || json_object_get(extra, "lora");
    json_t *adapter;
    size_t i;
    for (i = 0; i < COUNT(numbers); i++) {
        odd |= is_odd(body, numbers[i]);
        overridden |= json_object_get(extra, numbers[i]) != NULL;
    }
    json_array_foreach(json_object_get(body, "lora"), i, adapter)
    {
        odd |= is_odd(adapter, "id") || json_is_boolean(json_object_get(adapter, "scale"));
    }
    if (!body)
        return "its body could not be read";
    if (json_number_value(json_object_get(body, "n")) > 1 ||
        json_number_value(json_object_get(body, "n_cmpl")) > 1)
        return "it asks for several answers";
    if (read->route == ROUTE_TEXT && json_array_size(json_object_get(body, "prompt")) > 1 &&
        !request_prompt(read))
        return "it has several prompts";
    if (odd)
        return "its id_slot, n, n_keep, n_cache_reuse or lora has no plain number";
    return overridden ? "only some builds obey its extra_params" : NULL;
}

static void read_completion(request *read)
{
    if (read->given && read->route == ROUTE_RESPONSES)
        read->body = chat_from_responses(read->given);
    else if (read->given && read->route == ROUTE_MESSAGES)
        read->body = chat_from_anthropic(read->given);
    else
        read->body = json_incref(read->given);
    read->verbatim &= read->body == read->given;
    read->uncached = why_it_spreads(read);
    read->spreads = read->uncached != NULL;
    if (read->spreads)
        return;
    if (json_is_number(json_object_get(read->body, "id_slot")))
        read->slot = (int)json_number_value(json_object_get(read->body, "id_slot"));
    if (read->route == ROUTE_INFILL)
        read->uncached = "the server builds an infill prompt by itself";
    else if (read->route != ROUTE_TEXT)
        mark_media(read);
}

bool request_read(const turn_request *from, request *read)
{
    *read = (request){.slot = -1, .media_at = -1};
    if (!find_route(from, read))
        return false;
    bool readable = parse(from, read);
    if (read->route >= ROUTE_ERASE) {
        read->uncached = "it has no prompt to keep";
        read->spreads = read->slot < 0;
        readable |= read->route != ROUTE_OTHER;
    } else if (readable) {
        read_completion(read);
    }
    if (!readable)
        request_release(read);
    return readable;
}

void request_release(request *read)
{
    json_decref(read->given);
    json_decref(read->body);
    read->given = read->body = NULL;
}

void request_copy(request *to, const request *from)
{
    request_release(to);
    *to = *from;
    to->given = NULL;
    json_incref(to->body);
}

char *request_model(const turn_request *from, const request *read)
{
    static const char field[] = "name=\"model\"\r\n\r\n";
    const char *name = json_string_value(json_object_get(read->given, "model"));
    if (read->given || from->size == 0)
        return name ? strdup(name) : NULL;
    if (!(name = memmem(from->body, from->size, field, strlen(field))))
        return NULL;
    name += strlen(field);
    const char *end = memchr(name, '\r', (size_t)(from->body + from->size - name));
    return end ? strndup(name, (size_t)(end - name)) : NULL;
}

static size_t shared_items(const json_t *a, const json_t *b)
{
    size_t count = 0;
    while (json_equal(json_array_get(a, count), json_array_get(b, count)))
        count++;
    return count;
}

int64_t request_shared_messages(const request *a, const request *b)
{
    return (int64_t)shared_items(json_object_get(a->body, "messages"),
                                 json_object_get(b->body, "messages"));
}

/* Whether `b` has each of `a`'s settings that might shape the prompt. */
static bool has_settings(json_t *a, const json_t *b)
{
    static const char *const others[] = {
        "messages",  "prompt", "max_tokens",     "max_completion_tokens", "max_output_tokens",
        "n_predict", "stream", "stream_options", "temperature",           "seed"};
    const char *key;
    json_t *value;
    json_object_foreach(a, key, value)
    {
        size_t i = 0;
        while (i < COUNT(others) && strcmp(key, others[i]) != 0)
            i++;
        if (i == COUNT(others) && !json_equal(value, json_object_get(b, key)))
            return false;
    }
    return true;
}

kinship request_follows(const request *later, const request *earlier)
{
    bool text = later->route == ROUTE_TEXT;
    if (!earlier->body || later->route != earlier->route)
        return UNRELATED;
    const json_t *a = text ? request_prompt(earlier) : json_object_get(earlier->body, "messages");
    const json_t *b = text ? request_prompt(later) : json_object_get(later->body, "messages");
    size_t had = json_array_size(a) + json_string_length(a);
    size_t has = json_array_size(b) + json_string_length(b);
    if (had == 0 || has < had || json_typeof(a) != json_typeof(b))
        return UNRELATED;
    bool begins = json_is_array(a) ? shared_items(a, b) == had
                                   : memcmp(json_string_value(a), json_string_value(b), had) == 0;
    if (!begins || !has_settings(later->body, earlier->body) ||
        !has_settings(earlier->body, later->body))
        return UNRELATED;
    return has > had ? EXTENDS : REPEATS;
}

static const char *first_words(const request *read)
{
    json_t *message, *part;
    size_t i, k;
    if (read->route == ROUTE_TEXT)
        return json_string_value(request_prompt(read));
    json_array_foreach(json_object_get(read->body, "messages"), i, message)
    {
        json_t *content = json_object_get(message, "content");
        if (!member_is(message, "role", "user"))
            continue;
        json_array_foreach(content, k, part)
        {
            const char *text = json_string_value(json_object_get(part, "text"));
            if (text && !strstr(text, MEDIA_MARK))
                return text;
        }
        return json_string_value(content);
    }
    return NULL;
}

void request_label(const request *read, char label[LABEL_SIZE])
{
    const unsigned char *words = (const unsigned char *)first_words(read);
    size_t length = 0;
    for (; words && *words && length < LABEL_SIZE - 1; words++) {
        if (*words > ' ' && *words != 0x7f)
            label[length++] = (char)*words;
        else if (length > 0 && label[length - 1] != ' ')
            label[length++] = ' ';
    }
    /* A character that was cut is left out whole. */
    for (; length > 0 && (*words & 0xc0) == 0x80; words--)
        length--;
    label[length] = '\0';
}

/* Of two members with one name the server takes the later, so this also replaces a -1. */
char *request_with_slot(const turn_request *from, int slot, size_t *size)
{
    size_t end = (size_t)((const char *)memrchr(from->body, '}', from->size) - from->body);
    size_t last = end - 1;
    while (strchr(" \t\r\n", from->body[last]))
        last--;
    char *body = must(malloc(end + 32));
    memcpy(body, from->body, end);
    const char *comma = from->body[last] == '{' ? "" : ",";
    *size = end + (size_t)snprintf(body + end, 32, "%s\"id_slot\":%d}", comma, slot);
    return body;
}
