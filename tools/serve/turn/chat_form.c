#include "serve/turn/chat_form.h"

#include "common/memory.h"

#include <stdlib.h>
#include <string.h>

bool member_is(const json_t *object, const char *key, const char *text)
{
    const char *value = json_string_value(json_object_get(object, key));
    return value && strcmp(value, text) == 0;
}

static json_t *text_part(json_t *text)
{
    return json_pack("{sssO}", "type", "text", "text", text);
}

static json_t *tool_call(json_t *id, json_t *name, json_t *arguments)
{
    return json_pack("{sO*sss{sO*sO*}}", "id", id, "type", "function", "function", "name", name,
                     "arguments", arguments);
}

static json_t *tool_result(json_t *id, json_t *content)
{
    return json_pack("{sssO*so}", "role", "tool", "tool_call_id", id, "content", content);
}

static json_t *list_in(json_t *message, const char *key)
{
    if (!json_is_array(json_object_get(message, key)))
        json_object_set_new(message, key, json_array());
    return json_object_get(message, key);
}

static void set_if(json_t *object, const char *key, json_t *value)
{
    if (value)
        json_object_set(object, key, value);
}

/* Appends to the string under `key`. */
static void concatenate(json_t *object, const char *key, const json_t *more)
{
    const json_t *old = json_object_get(object, key);
    size_t had = json_string_length(old), added = json_string_length(more);
    if (added == 0)
        return;
    char *joined = must(malloc(had + added));
    if (had)
        memcpy(joined, json_string_value(old), had);
    memcpy(joined + had, json_string_value(more), added);
    json_object_set_new(object, key, json_stringn_nocheck(joined, had + added));
    free(joined);
}

static json_t *finish(json_t *chat, json_t *body, json_t *messages, json_t *tools)
{
    json_object_set_new(chat, "messages", messages);
    json_object_del(chat, "tools");
    if (json_array_size(tools))
        json_object_set(chat, "tools", tools);
    json_decref(tools);
    json_object_update(chat, json_object_get(body, "extra_params"));
    return chat;
}

static json_t *responses_parts(json_t *content)
{
    if (json_is_string(content))
        return json_pack("[o]", text_part(content));
    json_t *parts = json_array(), *part;
    size_t i;
    json_array_foreach(content, i, part)
    {
        json_t *text = json_object_get(part, "text");
        json_array_append_new(parts, text ? text_part(text) : json_incref(part));
    }
    return parts;
}

/* An assistant's reasoning, words and calls are items of their own, and make one message. */
static json_t *open_answer(json_t *messages)
{
    if (!member_is(json_array_get(messages, json_array_size(messages) - 1), "role", "assistant"))
        json_array_append_new(messages, json_pack("{ss}", "role", "assistant"));
    return json_array_get(messages, json_array_size(messages) - 1);
}

static void add_responses_item(json_t *messages, json_t *item)
{
    json_t *content = json_object_get(item, "content"), *id = json_object_get(item, "call_id");
    if (member_is(item, "type", "function_call")) {
        json_array_append_new(
            list_in(open_answer(messages), "tool_calls"),
            tool_call(id, json_object_get(item, "name"), json_object_get(item, "arguments")));
    } else if (member_is(item, "type", "function_call_output")) {
        json_t *output = json_object_get(item, "output");
        output = json_is_string(output) ? json_incref(output) : responses_parts(output);
        json_array_append_new(messages, tool_result(id, output));
    } else if (member_is(item, "type", "reasoning")) {
        json_t *answer = open_answer(messages);
        list_in(answer, "content");
        set_if(answer, "reasoning_content", json_object_get(json_array_get(content, 0), "text"));
    } else if (member_is(item, "role", "assistant")) {
        json_t *parts = responses_parts(content);
        json_array_extend(list_in(open_answer(messages), "content"), parts);
        json_decref(parts);
    } else {
        json_t *message = json_copy(item);
        json_object_set_new(message, "content", responses_parts(content));
        json_array_append_new(messages, message);
    }
}

json_t *chat_from_responses(json_t *body)
{
    json_t *chat = json_copy(body), *messages = json_array(), *tools = json_array(), *item;
    json_t *input = json_object_get(body, "input"), *system = json_object_get(body, "instructions");
    size_t i;
    if (system) {
        json_array_append_new(messages, json_pack("{ssss}", "role", "system", "content", ""));
        concatenate(json_array_get(messages, 0), "content", system);
    }
    if (json_is_string(input))
        json_array_append_new(messages, json_pack("{sssO}", "role", "user", "content", input));
    json_array_foreach(input, i, item) add_responses_item(messages, item);
    json_array_foreach(json_object_get(body, "tools"), i, item)
    {
        if (member_is(item, "type", "function"))
            json_array_append_new(tools, json_pack("{sssO}", "type", "function", "function", item));
    }
    set_if(chat, "reasoning_effort", json_object_get(json_object_get(body, "reasoning"), "effort"));
    json_t *format = json_object_get(json_object_get(body, "text"), "format");
    if (member_is(format, "type", "json_schema"))
        json_object_set_new(chat, "response_format",
                            json_pack("{sssO}", "type", "json_schema", "json_schema", format));
    else
        set_if(chat, "response_format", format);
    json_object_del(chat, "input");
    return finish(chat, body, messages, tools);
}

/* Claude Code stamps each request's system prompt, and the server blanks the stamp. */
static void add_system_text(json_t *message, const json_t *text)
{
    static const char header[] = "x-anthropic-billing-header:";
    const char *given = json_string_value(text);
    char *copy = given && strncmp(given, header, strlen(header)) == 0 ? strdup(given) : NULL;
    char *stamp = copy ? strstr(copy, "cch=") : NULL;
    json_t *blanked = NULL;
    if (stamp && strlen(stamp) > 9 && stamp[9] == ';') {
        memset(stamp + 4, 'f', 5);
        blanked = json_string(copy);
    }
    concatenate(message, "content", blanked ? blanked : text);
    json_decref(blanked);
    free(copy);
}

static json_t *anthropic_result(json_t *block)
{
    json_t *content = json_object_get(block, "content"), *parts = json_array(), *part;
    json_t *result = tool_result(json_object_get(block, "tool_use_id"), json_string(""));
    bool only_text = true;
    size_t i;
    concatenate(result, "content", content);
    json_array_foreach(content, i, part)
    {
        json_t *text = json_object_get(part, "text"), *tool = json_object_get(part, "tool_name");
        if (member_is(part, "type", "text")) {
            concatenate(result, "content", text);
            json_array_append_new(parts, text_part(text));
        } else if (member_is(part, "type", "image")) {
            json_array_append(parts, part);
            only_text = false;
        } else if (member_is(part, "type", "tool_reference")) {
            json_array_append_new(parts,
                                  json_pack("{sssO}", "type", "tool_reference", "name", tool));
            only_text = false;
        }
    }
    if (!only_text)
        json_object_set(result, "content", parts);
    json_decref(parts);
    return result;
}

static json_t *anthropic_call(json_t *block)
{
    char *input = json_dumps(json_object_get(block, "input"), JSON_COMPACT | JSON_ENCODE_ANY);
    json_t *arguments = json_string(input ? input : "{}");
    json_t *call =
        tool_call(json_object_get(block, "id"), json_object_get(block, "name"), arguments);
    json_decref(arguments);
    free(input);
    return call;
}

static void add_anthropic_message(json_t *messages, json_t *given)
{
    json_t *content = json_object_get(given, "content"), *block;
    if (!json_is_array(content)) {
        if (content || !member_is(given, "role", "assistant"))
            json_array_append(messages, given);
        return;
    }
    json_t *message = json_object(), *results = json_array();
    size_t i;
    json_array_foreach(content, i, block)
    {
        if (member_is(block, "type", "text"))
            json_array_append_new(list_in(message, "content"),
                                  text_part(json_object_get(block, "text")));
        else if (member_is(block, "type", "image"))
            json_array_append(list_in(message, "content"), block);
        else if (member_is(block, "type", "thinking"))
            concatenate(message, "reasoning_content", json_object_get(block, "thinking"));
        else if (member_is(block, "type", "tool_use"))
            json_array_append_new(list_in(message, "tool_calls"), anthropic_call(block));
        else if (member_is(block, "type", "tool_result"))
            json_array_append_new(results, anthropic_result(block));
    }
    if (json_object_size(message)) {
        set_if(message, "role", json_object_get(given, "role"));
        if (!json_object_get(message, "content"))
            json_object_set_new(message, "content", json_string(""));
        json_array_append(messages, message);
    }
    json_array_extend(messages, results);
    json_decref(results);
    json_decref(message);
}

static json_t *anthropic_tool(json_t *tool)
{
    json_t *function = json_pack("{sssss{}}", "name", "", "description", "", "parameters");
    set_if(function, "name", json_object_get(tool, "name"));
    concatenate(function, "description", json_object_get(tool, "description"));
    set_if(function, "parameters", json_object_get(tool, "input_schema"));
    return json_pack("{sssosO*}", "type", "function", "function", function, "defer_loading",
                     json_object_get(tool, "defer_loading"));
}

json_t *chat_from_anthropic(json_t *body)
{
    json_t *chat = json_object(), *messages = json_array(), *tools = json_array(), *item;
    json_t *system = json_object_get(body, "system");
    size_t i;
    if (system && !json_is_null(system)) {
        json_t *message = json_pack("{ssss}", "role", "system", "content", "");
        add_system_text(message, system);
        json_array_foreach(system, i, item) add_system_text(message, json_object_get(item, "text"));
        json_array_append_new(messages, message);
    }
    json_array_foreach(json_object_get(body, "messages"), i, item)
        add_anthropic_message(messages, item);
    json_array_foreach(json_object_get(body, "tools"), i, item)
        json_array_append_new(tools, anthropic_tool(item));
    json_t *choice = json_object_get(body, "tool_choice");
    if (member_is(choice, "type", "any") || member_is(choice, "type", "tool"))
        json_object_set_new(chat, "tool_choice", json_string("required"));
    set_if(chat, "id_slot", json_object_get(body, "id_slot"));
    set_if(chat, "chat_template_kwargs", json_object_get(body, "chat_template_kwargs"));
    set_if(chat, "reasoning_effort",
           json_object_get(json_object_get(body, "output_config"), "effort"));
    return finish(chat, body, messages, tools);
}
