#include "input.h"

#include "answer.h"
#include "common/command.h"
#include "common/lines.h"
#include "common/memory.h"
#include "paste.h"
#include "screen.h"

#include <fcntl.h>
#include <glob.h>
#include <histedit.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    HISTORY_LINES = 1000,
    IDLE_INPUT_MS = 3000
};

static bool continuing;

static void note_interrupt(int number)
{
    (void)number;
    answer_stop = true;
}

static void set_handler(int flags)
{
    struct sigaction handler = {.sa_handler = note_interrupt, .sa_flags = flags};
    sigemptyset(&handler.sa_mask);
    sigaction(SIGINT, &handler, NULL);
}

void input_catch_interrupts(void)
{
    set_handler(SA_RESTART);
}

char *input_tidy(const char *text)
{
    static const char blanks[] = " \t\r\n";
    static const char bom[] = "\xef\xbb\xbf";
    if (strncmp(text, bom, strlen(bom)) == 0)
        text += strlen(bom);
    /* The first line keeps its indentation. */
    size_t skipped = strspn(text, blanks);
    while (skipped > 0 && text[skipped - 1] != '\n')
        skipped--;
    char *tidy = must(strdup(text + skipped));
    size_t length = 0;
    for (const char *at = text + skipped; *at; at++)
        if (at[0] != '\r' || at[1] != '\n')
            tidy[length++] = *at;
    while (length > 0 && strchr(blanks, tidy[length - 1]))
        length--;
    tidy[length] = '\0';
    return tidy;
}

static kvk_status read_all(char **message)
{
    lines input;
    TRY(lines_open(&input, NULL));
    kvk_status status = lines_read_all(&input);
    if (status == KVK_OK && strlen(input.text) != input.length)
        status = kvk_fail(KVK_INVALID, "standard input is not text: it has a NUL byte");
    if (status == KVK_OK)
        *message = input_tidy(input.text);
    lines_close(&input);
    return status;
}

/* Whether standard input is some program's standard output, as in a shell's pipeline. */
static bool has_producer(void)
{
    struct stat ours, theirs;
    glob_t outputs;
    if (fstat(STDIN_FILENO, &ours) != 0 || glob("/proc/[0-9]*/fd/1", GLOB_NOSORT, NULL, &outputs))
        return false;
    bool found = false;
    for (size_t i = 0; i < outputs.gl_pathc && !found; i++)
        found = S_ISFIFO(ours.st_mode) && stat(outputs.gl_pathv[i], &theirs) == 0 &&
                theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino;
    globfree(&outputs);
    return found;
}

/* Services and scripts often leave their children a descriptor that never gets a byte or an end. */
static bool has_input(void)
{
    if (isatty(STDIN_FILENO) || (fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) == O_WRONLY)
        return false;
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    /* A producer may have written and ended while it was looked for. */
    if (poll(&input, 1, IDLE_INPUT_MS) != 0 || has_producer() || poll(&input, 1, 0) != 0)
        return true;
    screen_note("Nothing came on standard input, so the message goes alone. Add </dev/null to "
                "skip the wait.");
    return false;
}

kvk_status input_message(const char *argument, char **message)
{
    if (!argument)
        return read_all(message);
    char *piped = NULL;
    if (has_input())
        TRY(read_all(&piped));
    char *given = input_tidy(argument);
    const char *rest = piped ? piped : "";
    size_t size = strlen(given) + strlen(rest) + sizeof "\n\n";
    *message = must(malloc(size));
    snprintf(*message, size, "%s%s%s", given, *given && *rest ? "\n\n" : "", rest);
    free(given);
    free(piped);
    return KVK_OK;
}

static const char *line_prompt(EditLine *editor)
{
    (void)editor;
    return continuing ? "  " : "> ";
}

void keyboard_open(keyboard *keys)
{
    HistEvent event;
    keys->editor = must(el_init("kvkeep-chat", stdin, stdout, stderr));
    keys->history = must(history_init());
    history(keys->history, &event, H_SETSIZE, HISTORY_LINES);
    el_set(keys->editor, EL_EDITOR, "emacs");
    el_set(keys->editor, EL_PROMPT, line_prompt);
    el_set(keys->editor, EL_HIST, history, keys->history);
    el_set(keys->editor, EL_SIGNAL, 1);
    el_set(keys->editor, EL_BIND, "^I", "ed-insert", NULL);
    paste_bind(keys->editor);
}

void keyboard_close(keyboard *keys)
{
    el_end(keys->editor);
    history_end(keys->history);
}

/* Adds a line to `message`. Returns false at the end of input. */
static bool read_line(keyboard *keys, FILE *message)
{
    int count = 0;
    /* libedit shows the prompt before it takes the terminal, and a Ctrl-D in between is lost. */
    el_set(keys->editor, EL_PREP_TERM, 1);
    const char *line = el_gets(keys->editor, &count);
    if (!line)
        return false;
    size_t length = strlen(line);
    length -= length > 0 && line[length - 1] == '\n';
    continuing = length > 0 && line[length - 1] == '\\';
    fprintf(message, "%.*s\n", (int)(length - continuing), line);
    return true;
}

char *keyboard_read(keyboard *keys)
{
    char *typed = NULL;
    size_t length = 0;
    FILE *message = must(open_memstream(&typed, &length));
    answer_stop = continuing = false;
    set_handler(0);
    paste_mark(true);
    bool whole = read_line(keys, message);
    while (whole && continuing)
        whole = read_line(keys, message);
    paste_mark(false);
    input_catch_interrupts();
    must(fclose(message) == 0 ? typed : NULL);
    char *tidy = whole || answer_stop ? input_tidy(whole ? typed : "") : NULL;
    free(typed);
    if (whole && *tidy)
        history(keys->history, &(HistEvent){0}, H_ENTER, tidy);
    answer_stop = false;
    return tidy;
}
