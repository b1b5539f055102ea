core_sources += files('pack.c')

# At -Og nothing is unrolled: with a sanitizer's checks in them, the tiles take minutes to compile.
nn_args = get_option('b_sanitize') == 'none' ? [] : ['-Og']
cpu_kernels += {'nn': [files('kernel_table.c'), nn_args]}
