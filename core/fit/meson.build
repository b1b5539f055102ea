core_sources += files('fit.c', 'likelihood.c', 'maximise.c', 'season.c')
