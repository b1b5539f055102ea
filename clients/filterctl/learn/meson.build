filterctl_sources += files('commands.c', 'eval.c', 'plot.c', 'report.c', 'streams.c', 'train.c')
