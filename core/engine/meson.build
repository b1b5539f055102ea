core_sources += files('adapt.c', 'admit.c', 'block.c', 'commit.c', 'engine.c', 'features.c',
                      'forecast.c', 'history.c', 'late.c', 'migrate.c', 'outputs.c', 'rates.c',
                      'rollback.c', 'rounding.c', 'shadows.c', 'smooth.c', 'stream.c', 'sweep.c',
                      'variables.c')

adapter_args = ['-ffp-contract=off', '-g1']
cpu_kernels += {'adapter': [files('adapter.c'), adapter_args]}
core_kernels += static_library('adapter_single', 'adapter.c', include_directories: root, pic: true,
                               c_args: kernel_args + adapter_args + ['-DLANES=1', '-DCPU_SUFFIX=single'])
