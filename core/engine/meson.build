core_sources += files('adapt.c', 'admit.c', 'block.c', 'commit.c', 'engine.c', 'features.c',
                      'forecast.c', 'history.c', 'late.c', 'migrate.c', 'outputs.c', 'rollback.c',
                      'rounding.c', 'scoring.c', 'shadows.c', 'smooth.c', 'stream.c', 'variables.c')
