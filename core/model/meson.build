core_sources += files('equations.c', 'estimate.c', 'filter.c', 'fingerprint.c', 'formula.c', 'model.c',
                      'names.c', 'observed.c', 'program.c', 'spec.c', 'stage.c', 'system.c')
