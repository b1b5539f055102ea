# Each folder adds {name: sources} here. A program defines test_suite(); see harness.h.
unit_tests = {}
unit_shared = files('harness.c')  # compiled once, for any program that needs them
unit_libraries = {}  # for a test's sources that need flags of their own
unit_deps = [proto, dependency('check')]

foreach area : ['engine', 'filterformer', 'variational', 'files', 'wire', 'cluster', 'storage', 'line', 'web', 'client']
  subdir(area)
endforeach

harness = static_library('harness', unit_shared, dependencies: unit_deps)
foreach name, sources : unit_tests
  test(name, executable('test_' + name, sources, link_with: [harness, unit_libraries.get(name, [])],
                        dependencies: unit_deps),
       workdir: meson.project_source_root(), env: ['OPENBLAS_NUM_THREADS=1'], timeout: 300)
endforeach
