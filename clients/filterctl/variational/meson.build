filterctl_sources += files('collect.c', 'comparison.c', 'eval.c', 'report.c', 'structural.c',
                           'train.c')
