filterctl_sources += files('eval.c', 'plot.c', 'report.c', 'report_extras.c',
                           'streams.c', 'train.c')
