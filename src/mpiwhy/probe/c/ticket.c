/* The fields of the run's or the guard's variable, which observe/ticket.py writes. In them %XX stands for a byte. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "probe.h"

void read_ticket(const char *variable, enum ticket_field field, char *text, size_t size) {
    const char *at = getenv(variable) ?: "";
    for (unsigned skipped = 0; skipped < field && *at; at++) skipped += *at == ':';
    for (; *at && *at != ':' && size > 1; size--) {
        bool escaped = at[0] == '%' && at[1] && at[2];
        *text++ = escaped ? (char)strtol((char[]){at[1], at[2], 0}, NULL, 16) : *at;
        at += escaped ? 3 : 1;
    }
    *text = 0;
}

/* The one variable that the ticket's interpreter gets, as one from a module may need it; or null. */
char *interpreter_setting(void) {
    char *found = NULL;
    for (char **entry = environ; *entry; entry++)
        if (!strncmp(*entry, "LD_LIBRARY_PATH=", 16)) found = *entry;
    return found;
}

/* Options are words between dots, each with an optional number: `stacks.sleep1000`. */
bool has_option(const char *name, long *value) {
    char options[128];
    read_ticket(RUN_VARIABLE, OPTIONS, options, sizeof options);
    const char *found = strstr(options, name);
    if (found && value) *value = atol(found + strlen(name));
    return found;
}
