eigen_peer = static_library('eigen_peer', 'eigen.cpp', include_directories: root,
  dependencies: dependency('eigen3', include_type: 'system'),
  cpp_args: ['-O3', '-march=native', '-DNDEBUG', '-std=c++17', '-g0'])
executable('bench_reference', 'bench.c', dependencies: proto, link_with: eigen_peer)
