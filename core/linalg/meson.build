core_sources += files('belief.c', 'gaussian.c', 'wide.c')
