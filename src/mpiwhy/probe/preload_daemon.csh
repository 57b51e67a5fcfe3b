# As preload_daemon.sh, for csh and tcsh. Not every csh gives a sourced file arguments.
if ( ! $?LD_PRELOAD ) setenv LD_PRELOAD ''
setenv LD_PRELOAD "`printenv LD_PRELOAD | sed 's/[: ]*[^: ]*libmpiwhy[^: ]*//g'`"
if ( "$LD_PRELOAD" != '' ) setenv LD_PRELOAD "${LD_PRELOAD}:"
setenv LD_PRELOAD "${LD_PRELOAD}${MPIWHY_PROBE}"
unsetenv MPIWHY_PROBE
