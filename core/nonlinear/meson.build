core_sources += files('equations.c', 'gaussian_sum.c', 'nonlinear.c', 'particles.c',
                      'rts.c', 'rules.c', 'sampler.c', 'tails.c')

# With a sanitizer's checks in them, unrolled copies would take minutes to compile.
gaussian_sum_args = ['-ffp-contract=fast', '-g1']
gaussian_sum_args += get_option('b_sanitize') == 'none' ? [] : ['-Og', '-DSIZES_UNROLLED=0']
cpu_kernels += {'gaussian_sum': [files('kernel.c'), gaussian_sum_args],
                'drift': [files('drift.c'), []]}
