daemon_sources += files('request.c', 'service.c', 'summary.c', 'thinning.c')
