core_sources += files('adapted.c', 'affine.c', 'alarms.c', 'instrument.c',
                      'pointwise.c', 'terms.c', 'equations.c', 'estimate.c', 'filter.c', 'fingerprint.c', 'formula.c', 'model.c',
                      'names.c', 'observed.c', 'program.c', 'spec.c', 'stage.c', 'system.c')
cpu_kernels += {'tasks': [files('tasks.c'), []]}
