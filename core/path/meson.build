core_sources += files('feature.c', 'lag.c')
