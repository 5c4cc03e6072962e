#include "kvkeep/crash.h"

#include "common/command.h"
#include "common/memory.h"
#include "common/text.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    STACK_BYTES = 1 << 17
};

/* Made beforehand, since the heap cannot be trusted after a crash. */
static struct {
    char *volatile message;
    char *volatile result;
} last_words;

static void write_line(int fd, const char *text)
{
    if (!text)
        return;
    for (size_t left = strlen(text); left > 0;) {
        ssize_t written = write(fd, text, left);
        if (written <= 0)
            return;
        text += written;
        left -= (size_t)written;
    }
    (void)!write(fd, "\n", 1);
}

static void report_crash(int number)
{
    (void)number;
    write_line(STDOUT_FILENO, last_words.result);
    write_line(STDERR_FILENO, last_words.message);
    _exit(EXIT_FAILURE);
}

static void replace(char *volatile *words, char *text)
{
    char *old = *words;
    *words = text;
    free(old);
}

static void catch_signals(void)
{
    static const int fatal[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
    static char own_stack[STACK_BYTES];
    stack_t present;
    /* A sanitizer brings a stack of its own, and unmaps it later. */
    if (sigaltstack(NULL, &present) != 0 || present.ss_flags & SS_DISABLE)
        sigaltstack(&(stack_t){.ss_sp = own_stack, .ss_size = sizeof own_stack}, NULL);
    struct sigaction action = {.sa_handler = report_crash, .sa_flags = SA_ONSTACK};
    sigemptyset(&action.sa_mask);
    for (size_t i = 0; i < COUNT(fatal); i++)
        sigaction(fatal[i], &action, NULL);
}

const char *crash_description(void)
{
    return "stopped by a crash, most likely on damage to LMDB's own pages";
}

void crash_guard(const char *store, bool changes_store)
{
    char *path = text_escape(store);
    char *message =
        formatted("kvkeep: %s: %s%s; 'kvkeep verify %s --repair --into NEW' copies the "
                  "sound sessions into a new store",
                  path, crash_description(),
                  changes_store ? "; each change was made whole or not at all" : "", path);
    free(path);
    replace(&last_words.message, message);
    catch_signals();
}

void crash_set_result(json_t *result)
{
    replace(&last_words.result, result ? json_dumps(result, JSON_ENSURE_ASCII) : NULL);
    json_decref(result);
}

void crash_silence(void)
{
    replace(&last_words.message, NULL);
    replace(&last_words.result, NULL);
}
