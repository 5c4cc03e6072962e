#include "killer.h"

#include "calls.h"
#include "support/expect.h"
#include "support/suite.h"

#include <signal.h>
#include <time.h>

#define BILLION INT64_C(1000000000)

static struct {
    killer *owner;
    int64_t *lengths;
    int64_t moments[WEAPONS]; /* 0 for never */
    int64_t began, calls, commits;
} shot;

static int64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * BILLION + time.tv_nsec;
}

/* Only victims come here, so no process inherits `made` without the timer. */
static void set_timer(int64_t delay)
{
    static timer_t timer;
    static bool made;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    if (!made)
        assert_equal(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    made = true;
    struct itimerspec when = {.it_value = {delay / BILLION, delay % BILLION}};
    assert_equal(timer_settime(timer, 0, &when, NULL), 0);
}

static void count_call(void)
{
    if (++shot.calls == shot.moments[BY_CALL])
        raise(SIGKILL);
}

/* Every other write of LMDB's is of whole pages. */
static void count_commit(int fd, off_t offset, const struct iovec *parts, size_t bytes)
{
    (void)fd;
    (void)offset;
    (void)parts;
    if (bytes % 512 != 0 && ++shot.commits == shot.moments[BY_COMMIT])
        raise(SIGKILL);
}

static void note_punch(int fd, off_t offset, off_t bytes)
{
    (void)fd;
    (void)offset;
    (void)bytes;
    shot.owner->punched = true;
}

void killer_aim(killer *own, action_kind kind, bool armed)
{
    static const weapon weapons[] = {BY_TIMER, BY_TIMER, BY_TIMER, BY_CALL, BY_CALL, BY_COMMIT};
    weapon how = weapons[rng_between(&own->random, 0, COUNT(weapons) - 1)];
    shot.owner = own;
    shot.lengths = own->lengths[kind];
    memset(shot.moments, 0, sizeof shot.moments);
    if (!armed || shot.lengths[how] == 0)
        return;
    own->used = how;
    shot.moments[how] = rng_between(&own->random, 1, shot.lengths[how]);
    /* Only a miss measures. Until then the estimate grows, so that late moments get their turn. */
    shot.lengths[how] += shot.lengths[how] / 3 + 1;
}

void killer_watch(bool inside)
{
    static const call_watcher watcher = {
        .boundary = count_call, .wrote = count_commit, .punched = note_punch};
    if (inside) {
        shot.calls = shot.commits = 0;
        shot.owner->punched = false;
        set_timer(shot.moments[BY_TIMER]);
        shot.began = now();
        calls_watch(&watcher);
        shot.owner->inside = true;
        return;
    }
    shot.owner->inside = false;
    shot.lengths[BY_TIMER] = now() - shot.began;
    calls_watch(NULL);
    set_timer(0);
    shot.lengths[BY_CALL] = shot.calls;
    shot.lengths[BY_COMMIT] = shot.commits;
}
