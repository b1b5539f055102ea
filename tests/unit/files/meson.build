unit_tests += {
  'text': files('text.c'),
  'maximise': files('maximise.c'),
}
