core_sources += files('adam.c', 'faults.c', 'forecasts.c', 'quantile.c', 'replay.c', 'score.c',
                      'score_particles.c', 'scoreboard.c', 'settings.c', 'soap.c')
