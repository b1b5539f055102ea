daemon_sources += files('live.c', 'misdated.c', 'past_alarms.c', 'request.c', 'series.c', 'service.c',
                        'summary.c', 'thinning.c')
