unit_tests += {
  'journal_records': files('records.c'),
  'journal_directory': files('directory.c', 'sample.c'),
}

# Preloaded by tests/integration/test_crash.py and test_storage.py.
shared_module('faulty_disk', 'faulty_disk.c', override_options: ['b_sanitize=none'],
              c_args: '-fno-sanitize=all')

# And by test_bad_days.py.
shared_module('stepped_clock', 'stepped_clock.c', override_options: ['b_sanitize=none'],
              c_args: '-fno-sanitize=all')
