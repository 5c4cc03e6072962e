/* Keys that a program prints, as credential_process does. */
#include "base/arguments.h"
#include "remote/aws/sources.h"
#include "remote/s3/http.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    PATIENCE_MS = 120000 /* it may wait for somebody to sign in */
};

/* Its errors may hold secrets, the input is the caller's, and this thread blocks all signals. */
static int spawn(const char *const *words, int output, pid_t *child)
{
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t none, ignored;
    sigemptyset(&none);
    ignored = none;
    sigaddset(&ignored, SIGPIPE);
    sigaddset(&ignored, SIGCHLD);
    posix_spawn_file_actions_init(&files);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &ignored);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    union {
        const char *const *given;
        char *const *taken;
    } arguments = {words};
    bool ready = posix_spawn_file_actions_adddup2(&files, output, 1) == 0 &&
                 posix_spawn_file_actions_addopen(&files, 0, "/dev/null", O_RDONLY, 0) == 0 &&
                 posix_spawn_file_actions_addopen(&files, 2, "/dev/null", O_WRONLY, 0) == 0;
#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 34
    /* An agent that it starts would keep the program's files and ports open. */
    ready = ready && posix_spawn_file_actions_addclosefrom_np(&files, 3) == 0;
#endif
    int error = ready ? posix_spawnp(child, words[0], &files, &attributes, arguments.taken, environ)
                      : ENOMEM;
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    return error;
}

/* Until the child exits, not until the pipe ends, which an agent that it started may hold open. A
 * program that reaps its own children leaves no status, and then the output decides. */
static bool collect(const kvr_search *search, pid_t child, int input, kvr_answer *answer, int *code)
{
    struct pollfd output = {.fd = input, .events = POLLIN};
    bool exited = false;
    for (int64_t end_ms = kvr_now_ms() + PATIENCE_MS;
         kvr_now_ms() < end_ms && !atomic_load(&search->stop) && answer->size < KVR_MAX_ANSWER;) {
        exited = exited || waitpid(child, code, WNOHANG) != 0;
        if (poll(&output, 1, exited ? 0 : output.fd < 0 ? 1 : KVR_POLL_MS) > 0) {
            ssize_t count = read(input, answer->text + answer->size, KVR_MAX_ANSWER - answer->size);
            answer->size += count > 0 ? (size_t)count : 0;
            output.fd = count > 0 ? input : -1;
        } else if (exited) {
            return true;
        }
    }
    if (!exited && kill(child, SIGKILL) == 0)
        waitpid(child, NULL, 0);
    return false;
}

static kvk_status run(const kvr_search *search, const char *const *words, const char *who,
                      kvr_answer *answer)
{
    int ends[2], code = 0;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno("cannot make a pipe for credentials");
    pid_t child = 0;
    int error = spawn(words, ends[1], &child);
    close(ends[1]);
    bool ended = error == 0 && collect(search, child, ends[0], answer, &code);
    close(ends[0]);
    if (error != 0)
        return FAIL(KVK_IO, "cannot start %s: %s; install it", who, strerror(error));
    if (!ended)
        return FAIL(KVK_IO, "%s took too long or printed too much; run it by hand", who);
    if (code != 0)
        return FAIL(KVK_IO, "%s failed with status %d; run it by hand to see why", who,
                    WIFEXITED(code) ? WEXITSTATUS(code) : 128 + WTERMSIG(code));
    return KVK_OK;
}

kvk_status kvr_keys_of_process(const kvr_search *search, const char *const *words, const char *who,
                               kvr_keys *keys)
{
    if (search->first)
        return KVK_OK;
    kvr_answer answer = {0};
    kvk_status status = run(search, words, who, &answer);
    json_t *fields = json_loadb(answer.text, answer.size, 0, NULL);
    if (status == KVK_OK && json_integer_value(json_object_get(fields, "Version")) != 1)
        status = FAIL(KVK_IO, "%s must print a JSON object with \"Version\": 1", who);
    if (status == KVK_OK)
        status = kvr_keys_of_json(fields, who, keys);
    json_decref(fields);
    kvr_answer_wipe(&answer);
    return status;
}
