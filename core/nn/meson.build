core_sources += files('dispatch.c')

# At -Og nothing is unrolled: with a sanitizer's checks in them, the tiles take minutes to compile.
nn_args = get_option('b_sanitize') == 'none' ? [] : ['-Og']
nn_kernel_source = files('kernels.c')
foreach name, flags : instruction_sets
  lanes = {'portable': 4, 'avx2': 8, 'avx512': 16}[name]
  core_kernels += static_library('nn_' + name, nn_kernel_source, include_directories: root, pic: true,
                                 c_args: flags + nn_args + ['-DNN_LANES=@0@'.format(lanes),
                                                            '-DNN_KERNELS=nn_kernels_' + name])
endforeach
