/* The tool's text input. An input is a command line with spaces between its words, a newline, a
 * dtype's name, a newline, and JSON Lines. Commands are parsed and checked, but never run. */
#include "fuzz.h"

#include "common/arguments.h"
#include "common/lines.h"
#include "common/text.h"
#include "common/values.h"
#include "kvkeep/append/step.h"
#include "kvkeep/number.h"

#include <getopt.h>
#include <stdlib.h>

enum {
    LINE_BYTES = 1024
};

static void take_line(input *from, char line[LINE_BYTES])
{
    const uint8_t *end = memchr(from->data, '\n', from->size);
    input taken = take_bytes(from, end ? (size_t)(end - from->data) : from->size);
    take_bytes(from, 1);
    memset(line, 0, LINE_BYTES);
    memcpy(line, taken.data, taken.size < LINE_BYTES ? taken.size : LINE_BYTES - 1);
}

/* Whatever the input was, its message must be safe for a terminal. */
static bool passes(kvk_status status)
{
    if (status == KVK_OK)
        return true;
    char *shown = text_escape(kvk_error());
    require(*shown && text_is_utf8(shown));
    for (const char *c = shown; *c; c++)
        require((unsigned char)*c >= ' ');
    free(shown);
    return false;
}

static bool parse_command(char *line)
{
    char *words[LINE_BYTES + 1] = {0};
    int count = 0;
    while (line)
        words[count++] = strsep(&line, " ");
    const command *chosen = NULL;
    if (!passes(command_find(words[0], &chosen)))
        return false;
    /* The tool parses one command line in its life, so getopt must be made to start again. */
    optind = 0;
    require(getopt(1, words, "-:") == -1);
    for (const flag *own = chosen->flags; own->name; own++)
        if (own->parse == parse_scope)
            *(const char **)own->target = NULL;
    invocation call;
    bool parsed = passes(arguments_parse(chosen, count, words, &call));
    /* Flags keep their values from earlier inputs, so the check's verdict means nothing. */
    if (parsed && !call.help && chosen->check)
        passes(chosen->check(&call));
    free(call.operands);
    return parsed;
}

/* What dump prints, append must read back exactly. A large u64 needs quotes for that. */
static void check_round_trip(kvk_dtype dtype, const unsigned char *element)
{
    char line[LINE_BYTES];
    shape wanted;
    step token = {0};
    numeral number = number_format(dtype, element, 0);
    const char *quote = number.finite && dtype != KVK_U64 ? "" : "\"";
    snprintf(line, sizeof line, "{\"key\":[%s%s%s],\"value\":[0]}", quote, number.text, quote);
    shape_init(&wanted, dtype);
    require_ok(step_parse(&token, &wanted, line, strlen(line)));
    require(memcmp(token.bytes, element, kvk_dtype_bytes(dtype, 1)) == 0);
    free(token.bytes);
}

static bool parse_lines(kvk_dtype dtype, input text)
{
    /* lines_open() would allocate this for each input, which is slow under a sanitizer. */
    static char buffer[MAX_LINE_BYTES + 1];
    lines reader = {fmemopen((void *)text.data, text.size, "rb"), "input", .buffer = buffer};
    require(reader.file);
    shape wanted;
    step token = {0};
    shape_init(&wanted, dtype);
    bool parsed = true;
    while (parsed && (parsed = passes(lines_next(&reader))) && reader.text) {
        kvk_status status = step_parse(&token, &wanted, reader.text, reader.length);
        parsed = passes(lines_blame(&reader, status));
        if (parsed && !KVK_IS_OPAQUE(dtype) && kvk_dtype_bytes(dtype, 1) > 0)
            check_round_trip(dtype, token.bytes);
    }
    free(token.bytes);
    fclose(reader.file);
    return parsed;
}

bool fuzz_input(const uint8_t *data, size_t size)
{
    /* Flags go on pointing into it. */
    static char command_line[LINE_BYTES];
    char name[LINE_BYTES];
    input rest = {data, size};
    kvk_dtype dtype = 0;
    take_line(&rest, command_line);
    take_line(&rest, name);
    bool parsed = parse_command(command_line);
    return passes(kvk_dtype_parse(name, &dtype)) && (rest.size == 0 || parse_lines(dtype, rest)) &&
           parsed;
}

static void seed(const char *command_line, const char *rest)
{
    char text[LINE_BYTES];
    add_seed(text, (size_t)snprintf(text, sizeof text, "%s\n%s", command_line, rest));
}

/* A new flag gets a seed by itself, with the first of these values that it takes. */
static void seed_flag(const command *chosen, const flag *option)
{
    static const char *const values[] = {"2.5", "640", "3:12", "f16", "relaxed", "2G", "7d"};
    char line[LINE_BYTES];
    for (size_t i = 0; i < COUNT(values); i++) {
        if (option->value && option->parse(values[i], option->target) != KVK_OK)
            continue;
        snprintf(line, sizeof line, "%s a --%s %s -h", chosen->name, option->name,
                 option->value ? values[i] : "b");
        seed(line, "f64");
        return;
    }
}

#define EIGHT "1,-2,0.5,3e2,0,7,8,9"
#define GROUP "[" EIGHT "," EIGHT "," EIGHT "," EIGHT "]"

void fuzz_prepare(void)
{
    static const char *const texts[] = {
        ("f64\n\xef\xbb\xbf{\"key\": [0.1, -0], \"value\": [1e300, \"nan\"], \"token\": 7}\r\n\n"
         "{\"key\": [\"-inf\", 2], \"value\": [3, 4], \"token\": 8}"),
        "i64\n{\"key\": [\"-9223372036854775808\"], \"value\": [2.0], \"token\": null}",
        "u64\n{\"key\": [\"18446744073709551615\"], \"value\": [9007199254740993]}",
        "q8_0\n{\"key\": " GROUP ", \"value\": " GROUP "}",
        "q4_0\n{\"key\": " GROUP ", \"value\": " GROUP "}",
        "ggml_20\n{\"key\": \"00fF\", \"value\": \"a1b2\"}",
    };
    text_init();
    for (size_t i = 0; i < COUNT(texts); i++)
        seed("append store chat --window=8 -- -", texts[i]);
    for (kvk_dtype dtype = KVK_F64; dtype < KVK_Q8_0; dtype++) {
        char text[100];
        snprintf(text, sizeof text, "%s\n{\"key\": [1.2e1], \"value\": [2]}",
                 kvk_dtype_name(dtype));
        seed("trim store chat --keep 1", text);
    }
    for (const command *const *chosen = commands; *chosen; chosen++) {
        invocation call = {0};
        flag_list flags = arguments_flags(*chosen, &call);
        for (size_t i = 0; i < flags.count; i++)
            seed_flag(*chosen, &flags.at[i]);
    }
}
