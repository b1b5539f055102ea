core_sources += files(
  'encoder.c', 'guide.c', 'guide_tensors.c', 'guided.c',
  'horizon.c', 'network.c', 'rounded.c', 'serve.c', 'settings.c', 'weights.c', 'window.c',
  'train/backward.c', 'train/corpus.c', 'train/descent.c', 'train/examples.c', 'train/labels.c',
  'train/loss.c', 'train/probe.c', 'train/rounding.c', 'train/start.c', 'train/survey.c', 'train/train.c',
  'train/whiten.c',
  'train/calibration.c', 'train/check.c', 'train/crossfit.c', 'train/guide_survey.c', 'train/run.c',
)

cpu_kernels += {'window': [files('window_step.c'), ['-ffp-contract=fast']]}
