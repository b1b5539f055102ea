core_sources += files('invert.c', 'simulator.c')
