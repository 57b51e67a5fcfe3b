/* A copy of the environment that the process started with. The program may change or free the real
   one at any moment, so no hook looks at that. */
#include <string.h>
#include <sys/mman.h>

#include "probe.h"

char *first_environment;
size_t first_environment_size;

static bool is_entry_of(const char *entry, const char *name) {
    size_t length = strlen(name);
    return !strncmp(entry, name, length) && entry[length] == '=';
}

/* False if it asks for neither a run nor the guard. */
bool copy_environment(void) {
    size_t size = 0;
    bool is_wanted = false;
    for (char **entry = environ; *entry; entry++) {
        size += strlen(*entry) + 1;
        is_wanted |= is_entry_of(*entry, RUN_VARIABLE) || is_entry_of(*entry, GUARD_VARIABLE);
    }
    if (!is_wanted) return false;
    char *copy = (char *)syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L);
    if (copy == MAP_FAILED) return false;
    first_environment = copy;
    for (char **entry = environ; *entry && first_environment_size + strlen(*entry) < size; entry++) {
        memcpy(copy + first_environment_size, *entry, strlen(*entry));
        first_environment_size += strlen(*entry) + 1;
    }
    return true;
}

/* `entries` are as in /proc/PID/environ. Returns NAME=VALUE, or null. */
char *entry_in(char *entries, size_t size, const char *name) {
    for (size_t at = 0; at < size; at += strlen(entries + at) + 1)
        if (entries[at] == *name && is_entry_of(entries + at, name)) return entries + at;
    return NULL;
}

const char *setting(const char *name) {
    const char *entry = entry_in(first_environment, first_environment_size, name);
    return entry ? entry + strlen(name) + 1 : NULL;
}

long number_in(const char *variable) { return next_number(&(const char *){setting(variable) ?: ""}); }

long launched_rank(void) {
    static const struct { const char *name, *needs; } variables[] = RANK_VARIABLES;
    for (size_t i = 0; i < COUNT(variables); i++)
        if (setting(variables[i].name) && setting(variables[i].needs)) return number_in(variables[i].name);
    return -1;
}

static int hex_digit(char digit) { return digit <= '9' ? digit - '0' : digit - 'A' + 10; }

/* A field of the run's or the guard's variable, which supervisor/bootstrap_env.py writes. %XX stands for a byte. */
void read_ticket(const char *variable, enum ticket_field field, char *text, size_t size) {
    const char *at = setting(variable) ?: "";
    for (unsigned skipped = 0; skipped < field && *at; at++) skipped += *at == ':';
    for (; *at && *at != ':' && size > 1; size--) {
        bool escaped = at[0] == '%' && at[1] && at[2];
        *text++ = escaped ? (char)(16 * hex_digit(at[1]) + hex_digit(at[2])) : *at;
        at += escaped ? 3 : 1;
    }
    *text = 0;
}

/* The one variable that the ticket's interpreter gets, as one from a module may need it; or null. */
char *interpreter_setting(void) { return entry_in(first_environment, first_environment_size, "LD_LIBRARY_PATH"); }

/* Options are words between dots, each with an optional number: `stacks.sleep1000`. */
bool has_option(const char *name, long *value) {
    char options[128];
    read_ticket(RUN_VARIABLE, OPTIONS, options, sizeof options);
    const char *found = strstr(options, name);
    if (found && value) *value = next_number(&(const char *){found + strlen(name)});
    return found;
}
