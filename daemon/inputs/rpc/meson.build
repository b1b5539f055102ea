daemon_sources += files('columns.c', 'service.c', 'ticks.c')
