#include "worker.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

worker worker_start(double (*obey)(void *context, uint32_t order), void *context)
{
    int ends[2];
    insist(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0, "make a pair of sockets");
    pid_t pid = fork();
    insist(pid >= 0, "start a process");
    close(ends[pid == 0 ? 0 : 1]);
    if (pid > 0)
        return (worker){pid, ends[0]};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (uint32_t order = 0; read(ends[1], &order, sizeof order) > 0;) {
        double answer = obey(context, order);
        insist(write(ends[1], &answer, sizeof answer) > 0, "answer the first process");
    }
    _exit(0);
}

void worker_ask(const worker *of, uint32_t order)
{
    insist(send(of->line, &order, sizeof order, MSG_NOSIGNAL) > 0, "reach a child process");
}

double worker_answer(const worker *of)
{
    double answer = 0;
    if (read(of->line, &answer, sizeof answer) <= 0)
        die("a child process failed");
    return answer;
}

void worker_stop(const worker *of)
{
    /* Closing is not enough, since later children hold copies. */
    shutdown(of->line, SHUT_RDWR);
    close(of->line);
    waitpid(of->pid, NULL, 0);
}

bool worker_has_answered(const worker *of)
{
    return poll(&(struct pollfd){.fd = of->line, .events = POLLIN}, 1, 0) > 0;
}

void worker_await(const worker *of, const atomic_bool *flag)
{
    while (!*flag && !worker_has_answered(of))
        usleep(100);
}

void *shared_allocate(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    insist(memory != MAP_FAILED, "map shared memory");
    return memory;
}

void shared_free(void *memory, size_t size)
{
    munmap(memory, size);
}

typedef struct task {
    void (*run)(void *context, uint32_t part);
    void *context;
    uint32_t part;
    pthread_t thread;
} task;

static void *run_task(void *context)
{
    const task *own = context;
    own->run(own->context, own->part);
    return NULL;
}

void in_parallel(uint32_t parts, void (*run)(void *context, uint32_t part), void *context)
{
    task tasks[MOST_THREADS];
    for (uint32_t i = 1; i < parts; i++) {
        tasks[i] = (task){.run = run, .context = context, .part = i};
        if (pthread_create(&tasks[i].thread, NULL, run_task, &tasks[i]) != 0)
            die("cannot start a thread");
    }
    run(context, 0);
    for (uint32_t i = 1; i < parts; i++)
        pthread_join(tasks[i].thread, NULL);
}
