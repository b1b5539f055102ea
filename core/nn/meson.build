core_sources += files('dispatch.c')

nn_kernel_source = files('kernels.c')
foreach name, flags : instruction_sets
  lanes = {'portable': 4, 'avx2': 8, 'avx512': 16}[name]
  core_kernels += static_library('nn_' + name, nn_kernel_source, include_directories: root, pic: true,
                                 c_args: flags + ['-DNN_LANES=@0@'.format(lanes),
                                                  '-DNN_KERNELS=nn_kernels_' + name])
endforeach
