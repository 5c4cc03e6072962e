#include "kvkeep/manual/manual.h"

#include "common/arguments.h"
#include "common/human.h"
#include "common/output.h"

#include <ctype.h>

/* What is offered for an operand or a flag's value, by its name in the help. */
static const kvk_field kinds[] = {
    {"STORE", "store"},     {"DIR", "directory"},  {"NEW", "directory"}, {"FILE", "file"},
    {"SESSION", "session"}, {"FROM", "session"},   {"A", "session"},     {"B", "session"},
    {"COMMAND", "command"}, {"SERVER", "program"}, {"ARGUMENT", "file"},
};

static const char *kind_of(const char *name)
{
    name += strspn(name, "[");
    size_t length = strcspn(name, ".]");
    for (size_t i = 0; i < COUNT(kinds); i++)
        if (strlen(kinds[i].key) == length && strncmp(kinds[i].key, name, length) == 0)
            return kinds[i].value;
    return "text";
}

static void print_quoted(const char *text)
{
    output_text(" '");
    for (; *text; text++)
        output_text(*text == '\'' ? "'\\''" : (char[]){*text, '\0'});
    output_text("'");
}

static void try_word(const flag *option, const char *word, size_t length, phrase *choices)
{
    phrase alone = {""}, listed = {""};
    phrase_add(&alone, "%.*s", (int)length, word);
    phrase_add(&listed, " %s ", alone.text);
    if (islower((unsigned char)*word) && !strstr(choices->text, listed.text) &&
        option->parse(alone.text, option->target) == KVK_OK)
        phrase_add(choices, "%s ", alone.text);
}

static void try_words(const flag *option, const char *text, phrase *choices)
{
    static const char separators[] = " ,;:|()";
    while (*(text += strspn(text, separators))) {
        size_t length = strcspn(text, separators);
        try_word(option, text, length, choices);
        text += length;
    }
}

/* A flag's choices are the words of its help, and the dtypes, that its own parser accepts. */
static phrase value_kind(const flag *option)
{
    phrase kind = {""}, choices = {"choice "};
    phrase_add(&kind, "%s", option->value ? kind_of(option->value) : "switch");
    if (!option->value || option->parse("anything", option->target) == KVK_OK)
        return kind;
    try_words(option, option->value, &choices);
    try_words(option, option->help, &choices);
    for (kvk_dtype dtype = KVK_F64; kvk_dtype_name(dtype); dtype++)
        try_words(option, kvk_dtype_name(dtype), &choices);
    return strcmp(choices.text, "choice ") == 0 ? kind : choices;
}

static void print_case(const command *topic)
{
    output_format("    %s)\n        operands=(", topic->name);
    const char *last = "";
    for (size_t i = 0; i < MAX_OPERAND_NAMES && topic->operands[i]; i++)
        print_quoted(kind_of(last = topic->operands[i]));
    print_quoted(strstr(last, "...") ? kind_of(last) : "text");
    output_text(" )\n        flags=(\n");
    invocation scratch = {0};
    flag_list flags = arguments_flags(topic, &scratch);
    for (const flag *option = flags.at; option < flags.at + flags.count; option++) {
        output_format("            --%s", option->name);
        print_quoted(value_kind(option).text);
        print_quoted(option->help);
        output_text("\n");
    }
    output_text("        )\n        ;;\n");
}

/* Both shells read this the same way. */
static void print_table(void)
{
    output_text("_kvkeep_table() {\n    verbs=(\n");
    for (size_t i = 0; commands[i]; i++) {
        output_format("        %s", commands[i]->name);
        print_quoted(commands[i]->summary);
        output_text("\n");
    }
    output_text("    )\n    case $1 in\n");
    for (size_t i = 0; commands[i]; i++)
        print_case(commands[i]);
    output_text("    esac\n}\n");
}

void completion_print(const unsigned char *frame)
{
    frame_print(frame, print_table);
}
