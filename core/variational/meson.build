core_sources += files('engine.c', 'filter.c', 'model.c', 'objective.c', 'recording.c', 'score.c', 'series.c',
                      'settings.c', 'smoother.c', 'start.c', 'tape.c', 'train.c', 'trial.c', 'weights.c')

cpu_kernels += {'variational': [files('kernels.c'), ['-ffp-contract=fast']]}
