core_sources += files('engine.c', 'filter.c', 'model.c', 'objective.c', 'recording.c', 'score.c', 'series.c',
                      'settings.c', 'smoother.c', 'start.c', 'tape.c', 'train.c', 'trial.c', 'weights.c')

foreach name, flags : instruction_sets
  core_kernels += static_library(
    'variational_' + name, 'kernels.c', include_directories: root, pic: true,
    c_args: flags + ['-ffp-contract=fast', '-DKERNELS_NAME=variational_kernels_' + name])
endforeach
