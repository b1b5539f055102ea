filterctl_sources += files('check.c', 'commands.c', 'draft.c', 'fit.c', 'hint.c', 'init.c',
                           'printer.c', 'run.c', 'search.c', 'simulate.c')
