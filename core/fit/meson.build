core_sources += files('candidates.c', 'choose.c', 'column.c', 'draft.c', 'fit.c', 'likelihood.c',
                      'maximise.c', 'per_stream.c', 'rounding.c', 'season.c')
