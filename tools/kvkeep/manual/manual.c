#include "kvkeep/manual/manual.h"

#include "common/arguments.h"
#include "common/output.h"
#include "kvkeep/embedded.h"

/* Left alone, roff would read some characters as requests, and typeset others so that they could
 * not be pasted into a shell. */
static void print_roff(const char *before, const char *text, const char *after)
{
    static const char special[] = "\\-'`^~";
    static const char *const spellings[] = {"\\e", "\\-", "\\(aq", "\\(ga", "\\(ha", "\\(ti"};
    output_text(before);
    for (const char *at = text; *at; at++) {
        const char *found = strchr(special, *at);
        if (*at == '.' && (at == text || at[-1] == '\n'))
            output_text("\\&");
        output_text(found ? spellings[found - special] : (char[]){*at, '\0'});
    }
    output_text(after);
}

const char *manual_before(const char *operand)
{
    return strcmp(operand, "SERVER") == 0 ? " [OPTIONS] --" : "";
}

static void print_command(const command *topic)
{
    print_roff(".SS ", topic->name, "\n");
    print_roff("\\fBkvkeep ", topic->name, "\\fR");
    for (size_t i = 0; i < MAX_OPERAND_NAMES && topic->operands[i]; i++) {
        print_roff("", manual_before(topic->operands[i]), "");
        print_roff(" \\fI", topic->operands[i], "\\fR");
    }
    print_roff("\n.PP\n", topic->summary, ".\n");
    print_roff("", topic->details, "\n");
    flag_list flags = arguments_flags(topic, &(invocation){0});
    for (const flag *option = flags.at; option < flags.at + flags.count; option++) {
        if (strcmp(option->name, "json") == 0 || strcmp(option->name, "help") == 0)
            continue;
        print_roff(".TP\n\\fB\\-\\-", option->name, "\\fR");
        if (option->value)
            print_roff(" \\fI", option->value, "\\fR");
        print_roff("\n", option->help, "\n");
    }
    print_roff(".PP\nExample:\n.RS 2\n.EX\n", topic->example, "\n.EE\n.RE\n");
}

static void print_commands(void)
{
    for (size_t i = 0; commands[i]; i++)
        print_command(commands[i]);
}

void manual_print(void)
{
    frame_print(embedded_manual, print_commands);
}
