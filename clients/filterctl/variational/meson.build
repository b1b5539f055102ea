filterctl_sources += files('collect.c', 'comparison.c', 'eval.c', 'report.c', 'train.c')
