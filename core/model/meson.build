core_sources += files('adapted.c', 'affine.c', 'alarms.c', 'compile.c',
                      'compile_terms.c', 'deviation.c', 'equations.c', 'estimate.c', 'filter.c',
                      'fingerprint.c', 'formula.c', 'instrument.c', 'names.c', 'observed.c',
                      'pointwise.c', 'program.c', 'spec.c', 'stage.c', 'system.c')
cpu_kernels += {'tasks': [files('tasks.c'), []]}
