daemon_sources += files('past_alarms.c', 'request.c', 'service.c', 'summary.c', 'thinning.c')
