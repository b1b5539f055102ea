filterctl_sources += files('check.c', 'commands.c', 'printer.c', 'run.c', 'simulate.c')
