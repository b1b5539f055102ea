unit_tests += {
  'batches': files('eight_wide.c', 'support.c', 'test_batches.c'),
  'deviations': files('support.c', 'test_deviations.c'),
  'formulas': files('test_formulas.c'),
  'gaussian': files('test_gaussian.c'),
  'streams': files('support.c', 'test_streams.c'),
  'sweeps': files('eight_wide.c', 'support.c', 'test_sweeps.c'),
}
