core_sources += files('invert.c', 'schedule.c', 'simulator.c')
