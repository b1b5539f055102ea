core_sources += files('estimate.c', 'spec.c')
