daemon_sources += files('past_alarms.c', 'request.c', 'series.c', 'service.c',
                        'summary.c', 'thinning.c')
