unit_tests += {
  'kernels': files('sixteen_wide.c', 'test_kernels.c'),
  'filterformer': files('test_filterformer.c'),
  'gradients': files('test_gradients.c'),
  'weights': files('test_weights.c'),
}
