filterctl_sources += files('commands.c', 'eval.c', 'plot.c', 'report.c', 'report_extras.c',
                           'streams.c', 'train.c')
