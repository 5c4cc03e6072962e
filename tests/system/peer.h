/* Other threads and processes that a test talks to. A failed assertion in one fails the test. */
#ifndef TESTS_PEER_H
#define TESTS_PEER_H

#include <pthread.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct peer {
    int socket;
    pid_t pid; /* 0 for a thread */
    pthread_t thread;
} peer;

typedef void peer_body(peer parent, int64_t argument);
typedef peer peer_starter(peer_body *body, int64_t argument);

/* A process inherits the fixture's handle, so it begins with reopen_store() or the like. It ends
 * without closing anything. */
peer_starter start_thread, start_process;

/* A process with the id `own_pid`, 2 or more, in a new PID namespace. `pid` is an ancestor's. */
peer start_container(peer_body *body, int64_t argument, pid_t own_pid);

void tell(peer other, int64_t number);
int64_t hear(peer other);

/* Tells, and hears the answer. */
int64_t ask(peer other, int64_t number);

/* Waits for the body to return. */
void finish(peer other);

/* These return once the signal has had its effect. */
void kill_process(peer other);
void stop_process(peer other);

void continue_process(peer other);

/* Waits until the process has stopped. */
void await_stop(peer other);

#endif
