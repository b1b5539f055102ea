core_sources += files('bearing.c', 'calm.c', 'candidates.c', 'choose.c', 'climb.c', 'column.c',
                      'draft.c', 'fit.c', 'likelihood.c', 'maximise.c', 'per_stream.c', 'profile.c',
                      'rounding.c', 'season.c', 'spikes.c')
