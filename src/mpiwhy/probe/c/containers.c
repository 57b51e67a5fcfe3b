/* Takes the probe into a container of Apptainer, Singularity or Charliecloud,
   where its file may not be. A bind could be refused,
   or keep the container from starting. But descriptors are passed on, so the probe opens its file in
   the runtime's own process, and has the container load it from there. */
#include <sys/stat.h>

#include "probe.h"

#define TEXT_OF(number) #number
#define TEXT(number) TEXT_OF(number)
#define IN_PROC "/fd/" TEXT(PROBE_DESCRIPTOR)
#define INHERITED "/proc/self" IN_PROC
#define PRELOAD "LD_PRELOAD="
#define FOR_CONTAINER "APPTAINERENV_"

static char edited[32768];
static size_t edited_bytes;

static bool begins(const char *text, const char *beginning) { return !strncmp(text, beginning, strlen(beginning)); }

static char **find(char **words, const char *beginning) {
    while (*words && !begins(*words, beginning)) words++;
    return *words ? words : NULL;
}

/* In place, since Go and the shells read the list that the process was started with. */
static bool rewrite(char **entry, const char *first, const char *second, const char *third) {
    size_t size = strlen(first) + strlen(second) + strlen(third) + 1;
    if (edited_bytes + size > sizeof edited) return false;
    snprintf(edited + edited_bytes, size, "%s%s%s", first, second, third);
    *entry = edited + edited_bytes;
    edited_bytes += size;
    return true;
}

/* Takes the library whose path holds `part` out of LD_PRELOAD. */
static bool take_out(char **preload, const char *part, char *path, size_t size) {
    if (!preload || !strstr(*preload, part) || !rewrite(preload, *preload, "", "")) return false;
    char *list = *preload + strlen(PRELOAD), *start = strstr(list, part);
    while (start > list && start[-1] != ':' && start[-1] != ' ') start--;
    const char *end = start + strcspn(start, ": ");
    snprintf(path, size, "%.*s", (int)(end - start), start);
    if (*end) end++;
    else if (start > list) start--;
    return rewrite(preload, (*start = 0, *preload), end, "");
}

static void append(char **preload, const char *path) { rewrite(preload, *preload, strchr(*preload, '=')[1] ? ":" : "", path); }

/* ---- In the runtime ---- */

static char **find_any(char **words, const char *const *names) {
    for (; *words; words++)
        for (const char *const *name = names; *name; name++)
            if (!strcmp(*words, *name)) return words;
    return NULL;
}

/* The runtime's own: from its verb to the image. What follows is the program's. */
struct options {
    char **first, **end;
};

static bool takes_next_word(const char *option) {
    static const char *const switches[] = CONTAINER_SWITCHES;
    if (option[1] != '-') return option[1] && !option[2] && !strchr(CONTAINER_SHORT_SWITCHES, option[1]);
    for (size_t i = 0; i < COUNT(switches); i++)
        if (!strcmp(option + 2, switches[i])) return false;
    return option[2] && !strchr(option, '=');
}

static struct options options_after(char **verb) {
    char **end = verb + 1;
    while (*end && **end == '-') end += 1 + (end[1] && takes_next_word(*end));
    return (struct options){verb + 1, end};
}

/* The value of an option, or of the variable that stands for it. */
static bool option_holds(struct options options, const char *option, const char *variable, const char *part) {
    for (char **word = options.first; (word = find(word, option)) && word < options.end; word++)
        if (strstr(*word, part) || (word[1] && !strchr(*word, '=') && strstr(word[1], part))) return true;
    for (char **entry = environ; *entry; entry++)
        if ((begins(*entry, "APPTAINER_") || begins(*entry, "SINGULARITY_")) && begins(strchr(*entry, '_'), variable) && strstr(*entry, part))
            return true;
    return false;
}

/* Under either of its names. */
static bool is_apptainer(void) {
    char path[1024] = "";
    syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", path, sizeof path - 1);
    return !strcmp(strrchr(path, '/') ?: "", "/apptainer");
}

/* Apptainer has a shell evaluate what is set for the container. Old releases of Singularity do not. */
static bool evaluates_variables(struct options options) {
    return is_apptainer() && !option_holds(options, "--no-eval", "_NO_EVAL=", "") && !option_holds(options, "--compat", "_COMPAT=", "");
}

static bool open_for_container(const char *path) {
    if (syscall(SYS_fcntl, PROBE_DESCRIPTOR, F_GETFD) >= 0) return false;
    int opened = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    bool is_placed = opened >= 0 && syscall(SYS_dup3, opened, PROBE_DESCRIPTOR, 0) >= 0;
    close_raw(opened);
    return is_placed;
}

/* Each of these would replace ours. */
static bool append_to_users_preloads(struct options options) {
    char **found[] = {find(environ, FOR_CONTAINER PRELOAD), find(environ, "SINGULARITYENV_" PRELOAD), NULL};
    for (char **word = options.first; (word = find(word, "--env")) && word < options.end; word++) {
        char **value = !strcmp(*word, "--env") && word[1] && begins(word[1], PRELOAD) ? word + 1 : begins(*word, "--env=" PRELOAD) ? word : NULL;
        if (value && !strchr(*value, ',')) found[2] = value;
    }
    for (size_t i = 0; i < COUNT(found); i++)
        if (found[i] && !strstr(*found[i], "libmpiwhy")) append(found[i], INHERITED);
    return found[0] || found[1] || found[2];
}

void pass_into_container(const char *program, char **argv) {
    static const char *const running[] = {"exec", "run", "shell", "test", NULL};
    static const char *const others[] = {"build", "pull", "instance", "oci", "overlay", "inspect", "run-help", NULL};
    bool is_charliecloud = !strcmp(program, "ch-run"); /* it passes on all variables */
    if (strcmp(program, "apptainer") && strcmp(program, "singularity") && !is_charliecloud) return;
    char path[4096], **preload = find(environ, PRELOAD), **runs = find_any(argv, running), **other = find_any(argv, others);
    if (is_charliecloud) runs = argv;
    if (!(runs || other) || !take_out(preload, "libmpiwhy", path, sizeof path)) return;
    if (!runs || (other && other < runs)) return;
    struct options options = options_after(runs);
    if (option_holds(options, "--no-mount", "_NO_MOUNT=", "proc") || !open_for_container(path)) return;
    make_home_copy(PROBE_DESCRIPTOR);

    /* The host's LD_PRELOAD yields to the image's, and --cleanenv drops it. If it is the user's too, that must stay so. */
    bool is_users_too = (*preload)[strlen(PRELOAD)];
    if (is_charliecloud || !append_to_users_preloads(options)) {
        if (!is_users_too && evaluates_variables(options)) *preload = FOR_CONTAINER PRELOAD "${LD_PRELOAD:+$LD_PRELOAD:}" INHERITED;
        else append(preload, INHERITED);
    }
    char **run = find(environ, RUN_VARIABLE "=") ?: find(environ, GUARD_VARIABLE "=");
    if (run && !is_charliecloud) rewrite(run, is_apptainer() ? FOR_CONTAINER : "SINGULARITYENV_", *run, "");
}

/* ---- In the container ---- */

static bool is_the_inherited_file(const char *path) {
    struct stat inherited, other;
    return syscall(SYS_fstat, PROBE_DESCRIPTOR, &inherited) == 0 && syscall(SYS_newfstatat, AT_FDCWD, path, &other, 0) == 0 &&
           inherited.st_dev == other.st_dev && inherited.st_ino == other.st_ino;
}

bool is_passed_probe(const char *path) { return begins(path, "/proc/") && !strcmp(strstr(path, "/fd/") ?: "", IN_PROC); }

/* Launchers and Python close the descriptors of their children. So those get the file's own path if
   the container has it, or that of its copy, and otherwise this process's descriptor. */
void pass_on_in_container(void) {
    char path[4096], **preload = find(environ, PRELOAD);
    if (!take_out(preload, INHERITED, path, sizeof path)) return;
    read_bootstrap_field(initial_value(RUN_VARIABLE) ? RUN_VARIABLE : GUARD_VARIABLE, PACKAGES, path, sizeof path / 2);
    snprintf(path + strlen(path), sizeof path / 2, "/mpiwhy/probe/libmpiwhy.so");
    bool has_own_path = !path[strcspn(path, ": $")] && is_the_inherited_file(path);
    if (has_own_path || find_home_copy(PROBE_DESCRIPTOR, path, sizeof path)) close_raw(PROBE_DESCRIPTOR);
    else snprintf(path, sizeof path, "/proc/%d" IN_PROC, own_pid());
    append(preload, is_the_inherited_file(path) || !is_passed_probe(path) ? path : INHERITED);
}
