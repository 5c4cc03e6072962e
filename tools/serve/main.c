/* The proxy's life. The main thread only waits for signals and for the server's end, so it can act
 * on them whatever the service's thread is waiting for. */
#include "base/system.h"
#include "common/output.h"
#include "kvkeep/serve/serve.h"
#include "serve/child.h"
#include "serve/folder.h"
#include "serve/http/listener.h"
#include "serve/http/relay.h"
#include "serve/http/transfer.h"
#include "serve/journal.h"
#include "serve/store.h"
#include "serve/turn/sharing.h"
#include "serve/turn/turn.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

enum {
    ECHO_MS = 250,
    HEALTH_POLL_MS = 10,
    SERVER_EXIT_SECONDS = 10,
    SERVICE_DONE = SIGUSR1
};

static struct {
    const invocation *call;
    const server_settings *settings;
    folder folder;
    sigset_t signals;
    pthread_t service;
    int running[2]; /* a pair of sockets: closing the first ends the service */
} proxy;

static char *const *server_arguments(void)
{
    return (char *const *)proxy.call->operands + 1;
}

static bool wait_for_health(const caller *self)
{
    while (upstream_call(self, "/health", NULL, NULL) != KVK_OK)
        if (caller_leaves_within(self, HEALTH_POLL_MS))
            return false;
    return true;
}

static void *serve(void *unused)
{
    caller self = {.api_key = proxy.settings->key, .client = proxy.running[1]};
    bool healthy = wait_for_health(&self);
    /* Only now, so that a failed start makes no store, and the server's log buries no warning. */
    turn_options options = {
        .store = healthy ? serve_store_open(proxy.call) : NULL,
        .arguments = server_arguments(),
        .slot_folder = proxy.folder.path,
        .own_key = self.api_key,
        .share_keys = serve_flags.share_keys,
    };
    if (healthy) {
        turns_start(&options);
        relay_open(options.store);
        listeners_announce("ready at");
        caller_leaves_within(&self, -1);
    }
    listeners_stop();
    if (healthy)
        turns_stop();
    serve_store_close(options.store);
    kill(getpid(), SERVICE_DONE);
    return unused;
}

static void block_signals(void)
{
    static const int awaited[] = {SIGINT, SIGTERM, SIGCHLD, SIGALRM, SERVICE_DONE};
    struct sigaction hang_up;
    sigemptyset(&proxy.signals);
    for (size_t i = 0; i < COUNT(awaited); i++)
        sigaddset(&proxy.signals, awaited[i]);
    if (sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN) /* as by nohup */
        sigaddset(&proxy.signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &proxy.signals, NULL);
}

/* timeout(1), and wrappers that pass a terminal's signal on, deliver one request twice. */
static int next_signal(siginfo_t *sent)
{
    static int64_t interrupted_ms = -ECHO_MS;
    for (;;) {
        int number = sigwaitinfo(&proxy.signals, sent);
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        int64_t now_ms = now.tv_sec * 1000 + now.tv_nsec / 1000000;
        if (number != SIGINT && number != SIGTERM)
            return number;
        if (now_ms - interrupted_ms >= ECHO_MS) {
            interrupted_ms = now_ms;
            return number;
        }
    }
}

/* Other threads may be anywhere, so no exit handler may run. */
_Noreturn static void stop_at_once(void)
{
    journal_say("stopped at once; what was unsaved will be computed again");
    pthread_detach(proxy.service);
    child_clean_up();
    _exit(EXIT_FAILURE);
}

/* Returns once the service has ended, with whether it was asked to. */
static bool supervise(void)
{
    bool asked = false, stopping = false;
    for (siginfo_t sent;;) {
        int number = next_signal(&sent);
        if (number == SERVICE_DONE && sent.si_pid == getpid())
            return asked;
        bool interrupted = number == SIGINT || number == SIGTERM;
        if (interrupted && stopping)
            stop_at_once();
        if (stopping || !(interrupted || number == SIGHUP || child_has_ended()))
            continue;
        stopping = true;
        asked = number != SIGCHLD;
        if (asked)
            journal_say("saving, then stopping; Ctrl-C again stops at once");
        close(proxy.running[0]);
    }
}

static void stop_server(void)
{
    child_ask_to_stop();
    alarm(SERVER_EXIT_SECONDS);
    while (!child_has_ended() && next_signal(NULL) == SIGCHLD)
        continue;
}

static kvk_status run_service(void)
{
    TRY(transfers_start(proxy.folder.socket, proxy.settings->prefix));
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, proxy.running) != 0)
        return fail_errno("cannot make a socket");
    TRY(listeners_start(proxy.settings));
    listeners_announce("listening on");
    if (proxy.call->json) {
        output_json(json_pack("{so}", "urls", listeners_urls()));
        (void)output_flush();
    }
    if (thread_start(&proxy.service, serve, NULL) != 0) {
        listeners_stop();
        return FAIL(KVK_IO, "cannot start a thread");
    }
    bool asked = supervise();
    pthread_join(proxy.service, NULL);
    stop_server();
    return asked ? KVK_OK : KVK_IO;
}

/* After one large request, glibc would keep up to 64 MiB for each thread that has another. */
static void return_freed_memory(void)
{
#ifdef __GLIBC__
    mallopt(M_TRIM_THRESHOLD, 8 << 20);
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
#endif
}

kvk_status serve_run(const invocation *call)
{
    return_freed_memory();
    proxy.call = call;
    if (server_arguments()[0][0] == '-')
        return FAIL(KVK_INVALID, "SERVER is \"%s\"; give STORE and then the program, as in '%s'",
                    server_arguments()[0], serve_command.example);
    TRY(settings_read(server_arguments(), &proxy.settings));
    TRY(listeners_resolve(proxy.settings));
    block_signals();
    if (serve_flags.remote)
        TRY(sharing_open(serve_flags.remote));
    TRY(folder_make(&proxy.folder));
    const char *added[] = {"--host", proxy.folder.socket, "--slot-save-path", proxy.folder.path,
                           NULL};
    const char **line =
        settings_command_line(server_arguments(), added, turn_server_arguments(server_arguments()));
    kvk_status status = child_start(line, proxy.folder.path);
    free(line);
    if (status == KVK_OK)
        status = run_service();
    child_clean_up();
    return status;
}
