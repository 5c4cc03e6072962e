#include "serve/child.h"

#include "base/system.h"
#include "serve/folder.h"
#include "serve/settings.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    EXIT_NOT_RUN = 127,
    LINE_WAIT_MS = 100
};

static struct {
    const char *name, *folder;
    pid_t janitor, server;
    bool ended;
    int how;
    int log[2]; /* a pipe for its standard error */
    pthread_t copier;
    bool copying;
} child;

/* The server writes a line in several parts, and the proxy's lines must not land between them. */
static void *copy_log(void *unused)
{
    char text[PIPE_BUF];
    struct pollfd log = {.fd = child.log[0], .events = POLLIN};
    size_t size = 0;
    for (bool open = true; open;) {
        bool more = poll(&log, 1, size > 0 ? LINE_WAIT_MS : -1) > 0;
        ssize_t got = more ? read(log.fd, text + size, sizeof text - size) : 0;
        open = !more || got > 0;
        size += got > 0 ? (size_t)got : 0;
        const char *last = got > 0 ? memrchr(text, '\n', size) : NULL;
        size_t whole = last ? (size_t)(last + 1 - text) : 0;
        if (got <= 0 || (!last && size == sizeof text))
            whole = size;
        fwrite(text, 1, whole, stderr);
        size -= whole;
        memmove(text, text + whole, size);
    }
    return unused;
}

_Noreturn static void run_janitor(pid_t proxy)
{
    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    setpgid(0, 0);
    prctl(PR_SET_NAME, "kvkeep-janitor");
    prctl(PR_SET_PDEATHSIG, SIGHUP);
    while (getppid() == proxy)
        sigwaitinfo(&signals, NULL);
    folder_remove(child.folder);
    kill(0, SIGKILL);
    _exit(EXIT_FAILURE);
}

/* Writes to `report` why it could not run. */
_Noreturn static void run_server(pid_t proxy, const char *const *command_line, int report)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (setpgid(0, child.janitor) != 0 || getppid() != proxy)
        _exit(EXIT_NOT_RUN);
    /* A terminal stops a group in the background that reads from it, and may one that writes. */
    signal(SIGTTOU, SIG_IGN);
    if (isatty(STDIN_FILENO))
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(child.log[1], STDERR_FILENO);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    settings_clear_environment();
    execvp(child.name, (char *const *)command_line);
    dprintf(report, "%s", strerror(errno));
    _exit(EXIT_NOT_RUN);
}

kvk_status child_start(const char *const *command_line, const char *private_folder)
{
    child.name = command_line[0];
    child.folder = private_folder;
    /* The server's own children come to this process when it dies, and can be waited for. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    signal(SIGCHLD, SIG_DFL);
    pid_t proxy = getpid();
    child.janitor = fork();
    if (child.janitor == 0)
        run_janitor(proxy);
    int report[2];
    if (child.janitor < 0 || setpgid(child.janitor, child.janitor) != 0 ||
        pipe2(child.log, O_CLOEXEC) != 0 || pipe2(report, O_CLOEXEC) != 0)
        return fail_errno("cannot start a process");
    child.server = fork();
    if (child.server == 0)
        run_server(proxy, command_line, report[1]);
    if (child.server < 0)
        return fail_errno("cannot start a process");
    close(child.log[1]);
    close(report[1]);
    char cause[128] = "";
    bool failed = read(report[0], cause, sizeof cause - 1) > 0;
    close(report[0]);
    if (failed)
        return FAIL(KVK_IO,
                    "cannot run %s: %s; install llama.cpp, or give the path of its llama-server",
                    child.name, cause);
    child.copying = thread_start(&child.copier, copy_log, NULL) == 0;
    return child.copying ? KVK_OK : FAIL(KVK_IO, "cannot start a thread");
}

bool child_has_ended(void)
{
    int how = 0;
    /* Another thread's child is a credential_process, which that thread waits for. */
    for (pid_t pid; !child.ended && (pid = waitpid(-1, &how, WNOHANG | __WNOTHREAD)) > 0;) {
        child.ended = pid == child.server;
        child.how = how;
    }
    if (child.ended && WIFSIGNALED(child.how))
        kvk_fail(KVK_IO, "%s was ended by signal %d (%s)", child.name, WTERMSIG(child.how),
                 strsignal(WTERMSIG(child.how)));
    else if (child.ended)
        kvk_fail(KVK_IO, "%s exited with status %d", child.name, WEXITSTATUS(child.how));
    return child.ended;
}

/* The whole group, since the server may have been started by a script. */
void child_ask_to_stop(void)
{
    kill(-child.janitor, SIGTERM);
}

void child_clean_up(void)
{
    folder_remove(child.folder);
    if (child.janitor > 0) {
        kill(-child.janitor, SIGKILL);
        while (waitpid(-child.janitor, NULL, 0) > 0)
            continue;
    }
    /* A process that has left the group may hold the pipe open. */
    if (child.copying)
        pthread_timedjoin_np(child.copier, NULL, &(struct timespec){.tv_sec = time(NULL) + 2});
}
