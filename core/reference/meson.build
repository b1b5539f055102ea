core_sources += files('careful.c', 'draw.c', 'lanes.c', 'prior.c', 'readings.c', 'reference.c',
                      'smoother.c', 'step.c', 'wide_formula.c', 'wide_law.c')

lanes_source = files('kernel.c')
lanes_widths = {'portable': 2, 'avx2': 4, 'avx512': 8}
# Debug information for unrolled code would be most of the compile time.
lanes_args = ['-ffp-contract=fast', '-g0']
lanes_tuned = get_option('b_sanitize') == 'none'
lanes_args += lanes_tuned ? ['-O3'] : ['-DLANES_UNROLLED=0']

foreach name, flags : instruction_sets
  foreach form, width : {'wide': lanes_widths[name], 'single': 1}
    kernel = 'lanes_@0@_@1@'.format(form, name)
    args = flags + lanes_args + ['-DLANES=@0@'.format(width), '-DLANES_KERNEL=' + kernel]
    if lanes_tuned and width >= 4 and cc.get_id() == 'gcc'
      # Its own limits leave the outer loops of a 4 x 4 step rolled up.
      args += ['--param=max-completely-peeled-insns=1500', '--param=max-peel-branches=100']
    endif
    core_kernels += static_library(kernel, lanes_source, include_directories: root, pic: true,
                                   c_args: args)
  endforeach
endforeach
