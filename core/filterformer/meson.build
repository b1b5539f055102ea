core_sources += files(
  'encoder.c', 'horizon.c', 'network.c', 'rounded.c', 'serve.c', 'settings.c', 'weights.c', 'window.c',
  'train/backward.c', 'train/course.c', 'train/descent.c', 'train/examples.c', 'train/labels.c',
  'train/loss.c', 'train/probe.c', 'train/rounding.c', 'train/start.c', 'train/survey.c', 'train/train.c',
  'train/whiten.c',
)

window_source = files('window_step.c')
foreach name, flags : instruction_sets
  core_kernels += static_library('window_' + name, window_source, include_directories: root, pic: true,
                                 c_args: flags + ['-DNN_LANES=@0@'.format(name == 'portable' ? 4 : 8),
                                                  '-DWINDOW_STEP=ff_window_step_' + name,
                                                  '-ffp-contract=fast'])
endforeach
