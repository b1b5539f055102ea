unit_shared += files('eight_wide.c', 'support.c')
unit_tests += {
  'batches': files('test_batches.c'),
  'deviations': files('test_deviations.c'),
  'formulas': files('test_formulas.c'),
  'gaussian': files('test_gaussian.c'),
  'streams': files('test_streams.c'),
  'sweeps': files('test_sweeps.c'),
}
