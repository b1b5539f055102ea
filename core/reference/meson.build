core_sources += files('belief.c', 'lanes.c', 'prior.c', 'smoother.c', 'system.c')

lanes_source = files('kernel.c')
lanes_args = ['-O3', '-ffp-contract=fast']
lanes_widths = {'portable': 2, 'avx2': 4, 'avx512': 8}
foreach name, flags : instruction_sets
  foreach form, width : {'wide': lanes_widths[name], 'single': 1}
    kernel = 'lanes_@0@_@1@'.format(name, form)
    core_kernels += static_library(kernel, lanes_source, include_directories: root, pic: true,
      c_args: flags + lanes_args + ['-DLANES=@0@'.format(width), '-DLANES_KERNEL=' + kernel])
  endforeach
endforeach
