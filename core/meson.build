core_sources = []
core_kernels = []  # static libraries, one for each instruction set
core_deps = [
  cc.find_library('m'),
  dependency('threads'),
  dependency('openblas'),
  dependency('lapacke'),
  dependency('muparser'),
  dependency('libxxhash'),
  dependency('nlopt'),
]

foreach topic : ['base', 'linalg', 'model', 'path', 'reference', 'engine', 'simulate', 'nn',
                 'filterformer', 'learn', 'variational', 'fit']
  subdir(topic)
endforeach

core_lib = static_library('core', core_sources, include_directories: root, dependencies: core_deps,
                          link_whole: core_kernels, pic: true)
core = declare_dependency(link_with: core_lib, include_directories: root, dependencies: core_deps)
