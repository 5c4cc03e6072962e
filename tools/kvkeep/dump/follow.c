#include "kvkeep/dump/follow.h"

#include "common/command.h"
#include "common/human.h"
#include "common/output.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

/* How soon a closed pipe is noticed while there is nothing to print. */
enum {
    WAIT_MS = 100
};

typedef struct follower {
    dump *job;         /* its positions are those held at the start */
    kvk_range future;  /* the wanted positions that had not been reached then */
    int64_t next;      /* every wanted position before it was printed or missed */
    int64_t revision;  /* of the latest snapshot */
    bool caught_up;    /* with that snapshot */
    kvk_ranges missed; /* and not yet reported */
} follower;

static int64_t lesser(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

/* The rest of the first of `ranges` that ends after `from`; or else the rest of `last`. */
static kvk_range run_from(const kvk_ranges *ranges, kvk_range last, int64_t from)
{
    size_t i = 0;
    while (i < ranges->count && ranges->at[i].end <= from)
        i++;
    kvk_range run = i < ranges->count ? ranges->at[i] : last;
    run.begin = run.begin > from ? run.begin : from;
    return run;
}

static kvk_range next_wanted(const follower *state)
{
    return run_from(&state->job->positions, state->future, state->next);
}

static void miss(kvk_ranges *missed, kvk_range gap)
{
    if (missed->count > 0 && missed->at[missed->count - 1].end == gap.begin)
        missed->at[missed->count - 1].end = gap.end;
    else
        missed->at[missed->count++] = gap;
}

/* Takes what one snapshot has, up to a batch of output. */
static kvk_status take_batch(follower *state)
{
    row_reader *reader = &state->job->reader;
    TRY(rows_resume(reader, next_wanted(state).begin));
    int64_t position = reader->session->position;
    kvk_ranges held;
    TRY(dump_held(state->job, &held));
    state->revision = reader->session->revision;
    do {
        kvk_range wanted = next_wanted(state);
        state->caught_up = wanted.begin >= lesser(wanted.end, position);
        if (state->caught_up)
            break;
        int64_t first_held = run_from(&held, (kvk_range){position, position}, wanted.begin).begin;
        if (first_held == wanted.begin) {
            TRY(dump_line(state->job, wanted.begin));
            state->next = wanted.begin + 1;
        } else {
            state->next = lesser(first_held, wanted.end);
            miss(&state->missed, (kvk_range){wanted.begin, state->next});
        }
    } while (!rows_batch_is_full() && state->missed.count < KVK_MAX_RANGES);
    return KVK_OK;
}

static void report_missed(kvk_ranges *missed)
{
    if (missed->count == 0)
        return;
    phrase note = {""};
    phrase_add(&note, "missed %s, evicted too soon to be printed: %s",
               human_count(kvk_ranges_size(missed), "row").text, human_ranges(missed).text);
    output_message(note.text);
    missed->count = 0;
}

static kvk_status await_change(const follower *state)
{
    const row_reader *reader = &state->job->reader;
    for (int64_t latest = state->revision; latest == state->revision;) {
        TRY(output_check_reader());
        TRY(kvk_wait(reader->store, reader->name, state->revision, WAIT_MS, &latest));
    }
    return KVK_OK;
}

/* A flag would go unseen while a write to a full pipe blocks. */
static void leave(int number)
{
    (void)number;
    _exit(EXIT_SUCCESS);
}

kvk_status dump_follow(dump *job, kvk_range wanted)
{
    /* A shell starts background jobs with SIGINT ignored, and means it. */
    if (signal(SIGINT, leave) == SIG_IGN)
        signal(SIGINT, SIG_IGN);
    follower state = {.job = job,
                      .future = run_from(&(kvk_ranges){0}, wanted, job->reader.session->position)};
    TRY(dump_heading(job));
    for (;;) {
        TRY(take_batch(&state));
        rows_close(&job->reader);
        report_missed(&state.missed);
        TRY(output_flush());
        kvk_range rest = next_wanted(&state);
        if (rest.begin >= rest.end)
            return KVK_OK;
        if (state.caught_up)
            TRY(await_change(&state));
    }
}
