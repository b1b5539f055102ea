core_sources += files('admit.c', 'block.c', 'commit.c', 'engine.c', 'forecast.c', 'history.c',
                      'late.c', 'migrate.c', 'outputs.c', 'rollback.c', 'smooth.c', 'stream.c', 'variables.c')
