core_sources = files('filters.c')
core_kernels = []  # static libraries, one for each instruction set
cpu_kernels = {}  # name: [sources, compiler arguments], built for each instruction set
core_deps = [
  cc.find_library('m'),
  dependency('threads'),
  dependency('openblas'),
  dependency('lapacke'),
  dependency('mpfr'),
  dependency('libxxhash'),
  dependency('nlopt'),
]

foreach topic : ['base', 'linalg', 'model', 'path', 'reference', 'nonlinear', 'engine', 'streams', 'simulate', 'nn',
                 'filterformer', 'learn', 'variational', 'fit']
  subdir(topic)
endforeach

foreach kernel, recipe : cpu_kernels
  foreach name, flags : instruction_sets
    core_kernels += static_library(kernel + '_' + name, recipe[0], include_directories: root, pic: true,
                                   c_args: flags + recipe[1] + ['-DCPU_SUFFIX=' + name])
  endforeach
endforeach

core_lib = static_library('core', core_sources, include_directories: root, dependencies: core_deps,
                          link_whole: core_kernels, pic: true)
core = declare_dependency(link_with: core_lib, include_directories: root, dependencies: core_deps)
