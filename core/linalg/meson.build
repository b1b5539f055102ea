core_sources += files('gaussian.c')
