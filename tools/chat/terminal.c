#include "terminal.h"

#include "actions.h"
#include "common/command.h"
#include "common/output.h"
#include "common/suggest.h"
#include "common/table.h"
#include "input.h"
#include "prompt.h"
#include "screen.h"
#include "sharing.h"

#include <stdlib.h>

typedef struct slash {
    const char *name;
    const char *argument; /* its name in the help, or NULL */
    action *run;
    const char *help;
} slash;

static action switch_session, list_commands, quit;

static const slash slashes[] = {
    {"undo", NULL, action_undo, "take back the last question and its answer"},
    {"regenerate", NULL, action_regenerate, "answer the last question again"},
    {"continue", NULL, action_continue, "finish an answer that a failure cut off"},
    {"fork", "NAME", action_fork, "go on in a copy of this session"},
    {"session", "NAME", switch_session, "turn to another session, or start one"},
    {"sessions", NULL, action_sessions, "list the sessions"},
    {"show", NULL, action_show, "print the conversation"},
    {"help", NULL, list_commands, "print this list"},
    {"quit", NULL, quit, "leave, as Ctrl-D does"},
};

static bool quitting;

static kvk_status resume_history(chat *talk)
{
    kvk_llama_prompt *rendered = NULL;
    TRY(prompt_render(talk, &rendered));
    kvk_status status = prompt_resume(talk, rendered, NULL, 0);
    kvk_llama_prompt_free(rendered);
    if (status == KVK_OK)
        screen_resumed(talk);
    return status;
}

static kvk_status enter_session(chat *talk)
{
    screen_note("%s \"%s\" with %s. /help lists the commands.",
                talk->revision ? "Session" : "New session", talk->name,
                kvk_llama_model(talk->engine->adapter)->name);
    TRY(screen_transcript(&talk->said));
    if (transcript_awaits_answer(&talk->said))
        return action_pick_up(talk);
    return transcript_count(&talk->said) > 0 ? resume_history(talk) : KVK_OK;
}

static kvk_status switch_session(chat *talk, const char *argument, manner as)
{
    (void)as;
    sharing_fetch(talk, argument);
    TRY(chat_read(talk, argument));
    return enter_session(talk);
}

static kvk_status list_commands(chat *talk, const char *argument, manner as)
{
    (void)talk, (void)argument, (void)as;
    table grid = {.columns = "ll", .indent = 2};
    for (size_t i = 0; i < COUNT(slashes); i++) {
        table_cell(&grid, "/%s %s", slashes[i].name,
                   slashes[i].argument ? slashes[i].argument : "");
        table_cell(&grid, "%s", slashes[i].help);
    }
    table_print(&grid);
    output_text("Ctrl-C stops an answer and keeps it. A line that ends in \\ goes on in the next.\n"
                "To begin a message with /, type //.\n");
    return output_flush();
}

static kvk_status quit(chat *talk, const char *argument, manner as)
{
    (void)talk, (void)argument, (void)as;
    quitting = true;
    return KVK_OK;
}

static kvk_status run_slash(chat *talk, char *name)
{
    char *end = name + strcspn(name, " \t");
    const char *argument = end + strspn(end, " \t");
    *end = '\0';
    suggestion guess = {.typed = name};
    for (const slash *known = slashes; known < slashes + COUNT(slashes); known++) {
        suggest_consider(&guess, known->name);
        if (strcmp(known->name, name) != 0)
            continue;
        if (!known->argument != !*argument)
            return kvk_fail(KVK_INVALID, "/%s takes %s", name,
                            known->argument ? "a name" : "nothing after it");
        return known->run(talk, argument, AT_TERMINAL);
    }
    kvk_fail(KVK_INVALID, "there is no command /%s (see /help)", name);
    return suggest_add(KVK_INVALID, &guess, "/");
}

static kvk_status obey(chat *talk, char *line)
{
    if (line[0] == '/' && line[1] != '/')
        return run_slash(talk, line + 1);
    TRY(screen_text("\n"));
    return action_say(talk, line + (line[0] == '/'), AT_TERMINAL);
}

/* What could not be stored is dropped, so that the screen never gets ahead of the store. */
static kvk_status recover(chat *talk)
{
    screen_failure();
    int64_t known = talk->revision;
    json_t *system = json_incref(talk->said.system);
    kvk_status status = chat_read(talk, talk->name);
    bool changed = talk->revision != known;
    if (status == KVK_OK && !changed && !json_equal(system, talk->said.system))
        transcript_set_system(&talk->said, system ? json_string_value(system) : "");
    json_decref(system);
    if (status != KVK_OK || !changed)
        return status;
    screen_note("Session \"%s\" now reads:", talk->name);
    return screen_transcript(&talk->said);
}

kvk_status terminal_run(chat *talk)
{
    kvk_status status = enter_session(talk) == KVK_OK ? KVK_OK : recover(talk);
    keyboard keys;
    keyboard_open(&keys);
    while (status == KVK_OK && !quitting && (status = screen_text("\n")) == KVK_OK) {
        char *line = keyboard_read(&keys);
        if (!line) {
            status = screen_text("\n");
            break;
        }
        if (*line && obey(talk, line) != KVK_OK)
            status = recover(talk);
        free(line);
    }
    keyboard_close(&keys);
    return status;
}
