/* With `srun --export=ALL,LD_PRELOAD=x` the caller's own LD_PRELOAD beats x. Where that holds only
   the probe, the user had none and x would have won, so x is put back in front. It is done in
   srun itself, as such a line can be inside a script. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "probe.h"

static const char *export_list(char **argv) {
    const char *list = setting("SRUN_EXPORT_ENV") ?: setting("SLURM_EXPORT_ENV");
    for (; *argv; argv++)
        if (!strncmp(*argv, "--export=", 9)) return *argv + 9;
        else if (!strcmp(*argv, "--export")) return argv[1];
    return list;
}

void keep_preload_of_srun(char **argv) {
    static char both[16384];
    const char *ours = setting("LD_PRELOAD"), *list = export_list(argv);
    const char *theirs = list && !strncasecmp(list, "ALL,", 4) ? strstr(list, ",LD_PRELOAD=") : NULL;
    if (!theirs || !ours || ours[strcspn(ours, ": ")]) return;
    theirs = strchr(theirs, '=') + 1;
    if (snprintf(both, sizeof both, "%.*s:%s", (int)strcspn(theirs, ","), theirs, ours) < (int)sizeof both)
        setenv("LD_PRELOAD", both, 1);
}
