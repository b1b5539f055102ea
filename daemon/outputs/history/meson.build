daemon_sources += files('live.c', 'past_alarms.c', 'request.c', 'series.c', 'service.c',
                        'summary.c', 'thinning.c')
daemon_sources += files('misdated.c', 'replayed.c')
