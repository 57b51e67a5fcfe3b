# Sourced by the login shell that starts Open MPI's daemon; see launchers/openmpi/launch_agent.py.
# The arguments are the probe and the run. What the login scripts preload stays in front.
case ${LD_PRELOAD-} in
    *libmpiwhy*) LD_PRELOAD=$(printf '%s\n' "$LD_PRELOAD" | sed 's/[: ]*[^: ]*libmpiwhy[^: ]*//g') ;;
esac
export LD_PRELOAD="${LD_PRELOAD:+$LD_PRELOAD:}$1" MPIWHY_RUN="$2"
