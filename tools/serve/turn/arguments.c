/* What the turns need on the server's command line. */
#include "serve/turn/turn.h"

#include "ggml/gguf.h"
#include "serve/settings.h"
#include "serve/turn/model.h"

#include <fcntl.h>
#include <poll.h>
#include <regex.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define VERSION_MILLISECONDS 10000

static void ask_version(char *program, char *text, size_t size)
{
    int ends[2];
    pid_t child;
    posix_spawn_file_actions_t actions;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    int failed = posix_spawnp(&child, program, &actions, NULL,
                              (char *[]){program, (char[]){"--version"}, NULL}, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    struct pollfd output = {.fd = ends[0], .events = POLLIN};
    ssize_t got = 0;
    for (size_t length = 0; !failed && poll(&output, 1, VERSION_MILLISECONDS) > 0 &&
                            (got = read(ends[0], text + length, size - 1 - length)) > 0;)
        length += (size_t)got;
    close(ends[0]);
    if (!failed) {
        kill(child, SIGKILL);
        waitpid(child, NULL, 0);
    }
}

/* Another program, such as a script, might take --version as leave to start a server. */
static bool is_release(char *program)
{
    const char *slash = strrchr(program, '/');
    char text[8192] = "";
    regex_t release;
    if (strncmp(slash ? slash + 1 : program, "llama", 5) != 0 ||
        regcomp(&release, "^version: [1-9][0-9]*\\.[0-9]+\\.[0-9]+ ", REG_EXTENDED | REG_NEWLINE))
        return false;
    ask_version(program, text, sizeof text);
    bool found = regexec(&release, text, 0, NULL, 0) == 0;
    regfree(&release);
    return found;
}

/* A model that the server has yet to download may slide too. */
static bool may_slide(char *const *arguments)
{
    if (server_option(arguments, "--hf-repo", "-hf", "LLAMA_ARG_HF_REPO") ||
        server_option(arguments, "--model-url", "-mu", "LLAMA_ARG_MODEL_URL"))
        return true;
    const char *path = server_option(arguments, "--model", "-m", "LLAMA_ARG_MODEL");
    arena memory = {0};
    kvg_model gguf;
    bool slides = path && kvg_model_read(path, &memory, &gguf) == KVK_OK && gguf.window > 0;
    arena_free(&memory);
    return slides;
}

/* Not for every model, since large batches keep several GPUs busy at once, and a router's presets
 * may need them. As a variable, it is also what server_option() finds later. */
static void protect_windows(char *const *arguments)
{
    const char *batch = model_batch_for_windows(arguments);
    if (batch && !server_option(arguments, "--batch-size", "-b", "LLAMA_ARG_BATCH") &&
        may_slide(arguments))
        setenv("LLAMA_ARG_BATCH", batch, 1);
}

/* The server's own cache in memory clears idle slots behind the proxy's back, and steering needs
 * the choice of slots by likeness. Build 9222 keeps one conversation's checkpoints when another is
 * restored, and then answers wrongly. Release 1.0.0 does not, and needs one to continue a slot that
 * is shorter than its window. */
const char *const *turn_server_arguments(char *const *arguments)
{
    static const char *needed[] = {"--ctx-checkpoints",        "0",   "--cache-ram", "0",
                                   "--slot-prompt-similarity", "0.1", NULL};
    needed[1] = is_release(arguments[0]) ? "1" : "0";
    protect_windows(arguments);
    return needed;
}
