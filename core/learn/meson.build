core_sources += files('adam.c', 'settings.c')
