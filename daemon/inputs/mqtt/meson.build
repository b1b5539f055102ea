daemon_sources += files('service.c')
