core_sources += files('admit.c', 'block.c', 'coefficients.c', 'commit.c', 'engine.c', 'forecast.c', 'gate.c',
                      'history.c', 'late.c', 'migrate.c', 'outputs.c', 'smooth.c',
                      'stream.c')
