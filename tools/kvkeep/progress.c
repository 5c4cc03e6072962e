#include "kvkeep/progress.h"

#include "common/human.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum {
    FIRST_DRAW_MS = 200, /* quick work shows no bar */
    REDRAW_MS = 100,
    BAR_WIDTH = 30,
    DEFAULT_COLUMNS = 80
};

static volatile sig_atomic_t interrupted;

static struct {
    const char *label; /* NULL if there is to be no bar */
    int64_t next_draw_ms;
    bool drawn;
    struct sigaction previous;
} bar;

static void note_interrupt(int number)
{
    (void)number;
    interrupted = 1;
}

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static int terminal_columns(void)
{
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col
                                                                       : DEFAULT_COLUMNS;
}

static void draw(uint64_t done, uint64_t total)
{
    phrase line = {""};
    phrase_add(&line, "%s ", bar.label);
    if (total) {
        double share = done < total ? (double)done / (double)total : 1;
        phrase_add(&line, "%3d%% [", (int)(share * 100));
        for (int i = 0; i < BAR_WIDTH; i++)
            phrase_add(&line, i < (int)(share * BAR_WIDTH) ? "#" : "-");
        phrase_add(&line, "] %s of ", human_size(done).text);
    }
    phrase_add(&line, "%s", human_size(total ? total : done).text);
    /* A line that wraps could not be drawn over. */
    fprintf(stderr, "\r%.*s\033[K", terminal_columns() - 1, line.text);
    bar.drawn = true;
}

static bool report(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    if (bar.label && now_ms() >= bar.next_draw_ms) {
        draw(done, total);
        bar.next_draw_ms = now_ms() + REDRAW_MS;
    }
    return !interrupted;
}

kvk_progress progress_begin(const char *label)
{
    const char *terminal = getenv("TERM");
    bool can_draw = isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
    bar.label = can_draw ? label : NULL;
    bar.next_draw_ms = now_ms() + FIRST_DRAW_MS;

    /* A shell starts background jobs with SIGINT ignored, and means it. */
    struct sigaction once = {.sa_handler = note_interrupt, .sa_flags = (int)SA_RESETHAND};
    sigaction(SIGINT, NULL, &bar.previous);
    if (bar.previous.sa_handler != SIG_IGN)
        sigaction(SIGINT, &once, NULL);
    return (kvk_progress){.report = report};
}

kvk_status progress_step(uint64_t done, uint64_t total)
{
    return report(NULL, done, total) ? KVK_OK : kvk_fail(KVK_CANCELLED, "cancelled");
}

kvk_status progress_end(kvk_status status)
{
    if (bar.drawn)
        fputs("\r\033[K", stderr);
    bar.drawn = false;
    bar.label = NULL;
    sigaction(SIGINT, &bar.previous, NULL);
    return status;
}
