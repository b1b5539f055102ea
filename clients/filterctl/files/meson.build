filterctl_sources += files('check.c', 'fit.c', 'hint.c', 'init.c', 'printer.c',
                           'run.c', 'simulate.c')
