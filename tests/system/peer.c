#include "system/peer.h"

#include "system/confine.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct job {
    peer_body *body;
    peer parent;
    int64_t argument;
} job;

static job job_new(peer_body *body, int64_t argument, peer *child)
{
    int ends[2];
    assert_call(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0);
    *child = (peer){.socket = ends[0]};
    return (job){body, {.socket = ends[1], .pid = getpid()}, argument};
}

static void *run_thread(void *given)
{
    job work = *(job *)given;
    free(given);
    work.body(work.parent, work.argument);
    close(work.parent.socket);
    return NULL;
}

peer start_thread(peer_body *body, int64_t argument)
{
    peer child;
    job *work = allocate(sizeof *work);
    *work = job_new(body, argument, &child);
    assert_equal(pthread_create(&child.thread, NULL, run_thread, work), 0);
    return child;
}

static int wait_for(pid_t pid, int options)
{
    int status = 0;
    assert_call(waitpid(pid, &status, options) == pid);
    return status;
}

static void wait_for_success(pid_t pid)
{
    int status = wait_for(pid, 0);
    assert_that(status == 0, "another process ended with the wait status %#x", status);
}

/* Returns in the child. The parent only waits for it. */
static void descend(void)
{
    pid_t pid = fork();
    assert_call(pid >= 0);
    if (pid == 0)
        return;
    wait_for_success(pid);
    _exit(0);
}

static void become_container(pid_t own_pid)
{
    enter_namespaces(CLONE_NEWPID);
    do
        descend();
    while (getpid() < own_pid);
    assert_equal(getpid(), own_pid);
}

peer start_container(peer_body *body, int64_t argument, pid_t own_pid)
{
    peer child;
    job work = job_new(body, argument, &child);
    child.pid = fork();
    assert_call(child.pid >= 0);
    if (child.pid == 0) {
        close(child.socket);
        if (own_pid != 0)
            become_container(own_pid);
        body(work.parent, argument);
        _exit(0);
    }
    close(work.parent.socket);
    return child;
}

peer start_process(peer_body *body, int64_t argument)
{
    return start_container(body, argument, 0);
}

void tell(peer other, int64_t number)
{
    assert_call(send(other.socket, &number, sizeof number, MSG_NOSIGNAL) == sizeof number);
}

int64_t hear(peer other)
{
    int64_t number = 0;
    assert_that(recv(other.socket, &number, sizeof number, 0) == sizeof number,
                "the other side ended without a word");
    return number;
}

int64_t ask(peer other, int64_t number)
{
    tell(other, number);
    return hear(other);
}

void finish(peer other)
{
    if (other.pid)
        wait_for_success(other.pid);
    else
        assert_equal(pthread_join(other.thread, NULL), 0);
    close(other.socket);
}

static void send_signal(peer other, int number)
{
    assert_that(other.pid > 0, "a thread cannot be signalled");
    assert_call(kill(other.pid, number) == 0);
}

void kill_process(peer other)
{
    send_signal(other, SIGKILL);
    int status = wait_for(other.pid, 0);
    assert_that(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL, "it had already ended");
    close(other.socket);
}

void stop_process(peer other)
{
    send_signal(other, SIGSTOP);
    await_stop(other);
}

void continue_process(peer other)
{
    send_signal(other, SIGCONT);
}

void await_stop(peer other)
{
    int status = wait_for(other.pid, WUNTRACED);
    assert_that(WIFSTOPPED(status), "it ended instead of stopping");
}
