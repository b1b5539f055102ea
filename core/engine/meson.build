core_sources += files('admit.c', 'coefficients.c', 'commit.c', 'engine.c', 'forecast.c', 'gate.c',
                      'group.c', 'history.c', 'late.c', 'migrate.c', 'outputs.c', 'smooth.c',
                      'steady.c', 'stream.c')
