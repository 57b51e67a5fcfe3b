from mpiwhy.launchers.rewrite import with_own_launcher as with_own_launcher
