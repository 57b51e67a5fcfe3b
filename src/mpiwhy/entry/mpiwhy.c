/* Starts mpiwhy's Python so that no variable that is meant for the job's Python reaches it. If it
   cannot start, as when its library came from a module that is now unloaded, the job runs alone. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "options.h"

enum { GATE_FAILED = 1, CANNOT_START = 125, NOT_EXECUTABLE = 126, NOT_FOUND = 127, MOST_OWN_WORDS = 16 };
enum { FEWEST_DESCRIPTORS = 16 };

static const char *const hidden[] = HIDDEN_FROM_PYTHON, *const other_subcommands[] = OTHER_SUBCOMMANDS;
static const char *const options_with_values[] = OPTIONS_WITH_VALUES, *const gate_options[] = GATE_OPTIONS;
static const char handed_back[] = "--cannot-start=";
static char script[PATH_MAX + 16], python[PATH_MAX + 16], reason[512];
static const char *next_step = "Load the modules that mpiwhy was installed with, or install it again";

static bool is_among(const char *word, size_t length, const char *const *list) {
    while (*list && (strlen(*list) != length || strncmp(*list, word, length))) list++;
    return *list;
}

static bool sets_a_variable(const char *word) {
    size_t length = strspn(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789");
    return length && word[length] == '=';
}

/* Only as much of mpiwhy's usage as it takes to find the command. Null if there is none. */
static char **command_in(char **words, bool *has_gates) {
    words += *words && !strcmp(*words, "--debug");
    if (!*words || is_among(*words, strlen(*words), other_subcommands)) return NULL;
    for (words += !strcmp(*words, "run"); *words && **words == '-' && strcmp(*words, "--"); words++) {
        if (!strcmp(*words, "--help") || !strcmp(*words, "-h")) return NULL;
        *has_gates |= is_among(*words, strcspn(*words, "="), gate_options);
        words += words[1] && is_among(*words, strlen(*words), options_with_values);
    }
    for (words += *words && !strcmp(*words, "--"); *words && sets_a_variable(*words); words++) putenv(*words);
    return *words ? words : NULL;
}

static int run_unobserved(char **words) {
    bool has_gates = false;
    char **command = command_in(words, &has_gates);
    for (char *at = reason; *at; at++)
        if ((unsigned char)*at < ' ') *at = ' ';
    const char *consequence = command ? "the job is not observed, and will not be stopped if it hangs" : "cannot start";
    fprintf(stderr, "mpiwhy: %s: %s. %s.\n", consequence, reason, next_step);
    if (!command) return CANNOT_START;
    int status;
    pid_t child = has_gates ? fork() : 0;
    if (child) return child < 0 || waitpid(child, &status, 0) < 0 || !status ? GATE_FAILED : WEXITSTATUS(status) ?: 128 + WTERMSIG(status);
    execvp(command[0], command);
    status = errno == ENOENT ? NOT_FOUND : NOT_EXECUTABLE;
    fprintf(stderr, "mpiwhy: %s: %s\n", command[0], strerror(errno));
    return status;
}

/* The installer wrote its path into the first line of the script beside this program. For a long
   path it writes /bin/sh there, and the interpreter of a virtual environment is beside us too. */
static bool find_python(void) {
    char folder[PATH_MAX], line[PATH_MAX] = "";
    if (!realpath((const char *)getauxval(AT_EXECFN), folder)) return false;
    *strrchr(folder, '/') = 0;
    snprintf(script, sizeof script, "%s/mpiwhy-python", folder);
    FILE *file = fopen(script, "re");
    if (!file) return false;
    bool is_read = fgets(line, sizeof line, file);
    fclose(file);
    line[strcspn(line, "\n")] = 0;
    if (strstr(line, " -") && access(line + 2, X_OK)) *strstr(line, " -") = 0; /* pipx adds -E */
    if (is_read && strcmp(line, "#!/bin/sh") && !access(line + 2, X_OK)) snprintf(python, sizeof python, "%s", line + 2);
    else snprintf(python, sizeof python, "%s/python3", folder);
    return true;
}

/* An interpreter that fails after the exec would end this process with the job unstarted. The answer
   comes through a pipe, since the caller may have SIGCHLD ignored. */
static bool python_starts(char **env) {
    static const char answer[] = "mpiwhy can start\n";
    char output[4096];
    int ends[2];
    if (pipe2(ends, O_CLOEXEC)) return true; /* no way to know */
    pid_t child = fork();
    if (child == 0) {
        int writer = fcntl(ends[1], F_DUPFD_CLOEXEC, 3);
        dup2(writer < 0 ? ends[1] : writer, 1), dup2(1, 2);
        execve(python, (char *[]){python, "-IS", "-c", "import posix;posix.write(1,b'mpiwhy can start\\n');posix._exit(0)", NULL}, env);
        dprintf(1, "%s: %s\n", python, strerror(errno));
        _exit(0);
    }
    close(ends[1]);
    size_t used = 0;
    for (ssize_t got; used < sizeof output - 1 && (got = read(ends[0], output + used, sizeof output - 1 - used)) > 0;) used += (size_t)got;
    output[used] = 0;
    close(ends[0]);
    if (child < 0) return true;
    waitpid(child, NULL, 0);
    const char *fatal = strstr(output, "Fatal Python error") ?: *output ? output : "it crashed";
    snprintf(reason, sizeof reason, "its Python does not start (%.*s)", (int)strcspn(fatal, "\n"), fatal);
    return strstr(output, answer);
}

/* With fewer, Python fails in whichever import comes next. */
static bool has_descriptors(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit)) return true;
    int unused = 0;
    for (rlim_t number = 0; number < limit.rlim_cur && unused < FEWEST_DESCRIPTORS; number++) unused += fcntl((int)number, F_GETFD) < 0;
    return unused == FEWEST_DESCRIPTORS;
}

static bool is_ignored(int number) {
    struct sigaction action;
    return sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

int main(int argc, char **argv) {
    if (argc > 1 && !strncmp(argv[1], handed_back, strlen(handed_back))) {
        snprintf(reason, sizeof reason, "%s", argv[1] + strlen(handed_back));
        return run_unobserved(argv + 2);
    }
    if (!has_descriptors()) {
        snprintf(reason, sizeof reason, "it may open fewer than %d files", FEWEST_DESCRIPTORS);
        next_step = "Raise `ulimit -n`";
        return run_unobserved(argv + 1);
    }
    if (!find_python()) {
        snprintf(reason, sizeof reason, "%.400s: %s", *script ? script : argv[0], strerror(errno));
        return run_unobserved(argv + 1);
    }
    size_t variables = 0, words = 0, kept = 0;
    while (environ[variables]) variables++;
    char *env[variables + 1], *line[argc + 2 * variables + MOST_OWN_WORDS], options[2][32];
    line[words++] = python, line[words++] = "-I";
    for (char **entry = environ; *entry; entry++)
        if (is_among(*entry, strcspn(*entry, "="), hidden)) line[words++] = "-X", line[words++] = *entry;
        else env[kept++] = *entry;
    env[kept] = NULL;
    /* Python ignores these two as it starts, and so cannot know what the job should inherit. */
    for (int i = 0; i < 2; i++) {
        snprintf(options[i], sizeof options[i], "-X%s%d", IGNORED_SIGNAL, i ? SIGXFSZ : SIGPIPE);
        if (is_ignored(i ? SIGXFSZ : SIGPIPE)) line[words++] = options[i];
    }
    line[words++] = script;
    memcpy(line + words, argv + 1, (size_t)argc * sizeof *argv);
    if (python_starts(env)) {
        execve(python, line, env);
        snprintf(reason, sizeof reason, "%.400s: %s", python, strerror(errno));
    }
    return run_unobserved(argv + 1);
}
