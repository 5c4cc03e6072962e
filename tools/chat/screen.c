#include "screen.h"

#include "common/command.h"
#include "common/human.h"
#include "common/memory.h"
#include "common/output.h"
#include "common/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static bool line_is_open;

bool screen_takes_escapes(int fd)
{
    const char *terminal = getenv("TERM");
    return isatty(fd) && terminal && strcmp(terminal, "dumb") != 0;
}

static bool has_style(int fd)
{
    const char *no_colour = getenv("NO_COLOR");
    return screen_takes_escapes(fd) && !(no_colour && *no_colour);
}

static void add_text(const char *text)
{
    while (*text) {
        size_t length = strcspn(text, "\n\t");
        char *plain = must(strndup(text, length));
        output_escaped(plain);
        free(plain);
        output_text((char[]){text[length], '\0'});
        line_is_open = text[length] != '\n';
        text += length + (text[length] != '\0');
    }
}

kvk_status screen_text(const char *text)
{
    add_text(text);
    return output_flush();
}

kvk_status screen_end_line(void)
{
    return line_is_open ? screen_text("\n") : KVK_OK;
}

void screen_note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = NULL;
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    char *escaped = text_escape(must(length < 0 ? NULL : text));
    fprintf(stderr, has_style(STDERR_FILENO) ? "\033[2m%s\033[0m\n" : "%s\n", escaped);
    free(escaped);
    free(text);
}

void screen_failure(void)
{
    char *escaped = text_escape(kvk_error());
    (void)screen_end_line();
    fprintf(stderr, "kvkeep-chat: %s\n", escaped);
    free(escaped);
}

static void add_message(const char *label, const char *text)
{
    bool bold = *label && has_style(STDOUT_FILENO);
    output_format("%s%s", bold ? "\033[1m" : "", label);
    add_text(text);
    output_text(bold ? "\033[0m" : "");
    add_text("\n\n");
}

kvk_status screen_transcript(const transcript *said)
{
    if (said->system)
        add_message("System: ", json_string_value(said->system));
    for (size_t i = 0; i < transcript_count(said); i++)
        add_message(i % 2 ? "" : "> ", transcript_text(said, i));
    return output_flush();
}

void screen_resumed(const chat *talk)
{
    if (talk->other_model)
        screen_note("The cache of \"%s\" is from another model or other settings. It is recomputed "
                    "from the transcript.",
                    talk->name);
    if (talk->resumed.passed_over)
        screen_note("A stored cache is recomputed from the transcript: %s.",
                    talk->resumed.passed_over);
    if (talk->resumed.tokens > 0)
        screen_note("Resumed %s in %.1f ms.", human_count(talk->resumed.tokens, "token").text,
                    talk->resumed.seconds * 1000);
}
