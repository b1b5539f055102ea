project('filterd', ['c', 'cpp'], version: '0.1.0', meson_version: '>=0.61',
        default_options: ['c_std=c11', 'cpp_std=c++17', 'warning_level=2', 'optimization=2', 'debug=true'])

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-DFILTERD_VERSION="@0@"'.format(meson.project_version()),
                      '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wvla',
                      '-fno-math-errno', '-fopenmp-simd', '-fno-semantic-interposition', language: 'c')
root = include_directories('.')

# In the numeric kernels, UBSan's checks of each pointer take over half of the time to compile and to
# run. They keep its other checks, and AddressSanitizer still sees every access.
kernel_args = []
if get_option('b_sanitize').contains('undefined')
  kernel_args += '-fno-sanitize=null,alignment,pointer-overflow,object-size'
endif

# Kernels are compiled once for each of these and chosen at run time: see core/base/cpu.h.
instruction_sets = {'portable': kernel_args}
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {
    'avx2': kernel_args + ['-mavx2', '-mfma'],
    'avx512': kernel_args + ['-mavx512f', '-mavx512dq', '-mavx512vl', '-mavx512bw', '-mfma'],
  }
endif

subdir('core')
subdir('proto')
if get_option('wheel')
  subdir('clients/lib')
  subdir('clients/python')
  subdir_done()
endif
subdir('daemon')
subdir('clients')
subdir('systemd')
if get_option('tests')
  subdir('tests')
endif
