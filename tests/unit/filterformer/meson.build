unit_tests += {
  'kernels': files('test_kernels.c'),
  'filterformer': files('test_filterformer.c'),
  'gradients': files('test_gradients.c'),
  'weights': files('test_weights.c'),
}
unit_libraries += {
  'kernels': static_library('sixteen_wide', 'sixteen_wide.c', include_directories: root,
                            c_args: kernel_args + ['-Og', '-Wno-psabi']),
}
