subdir('unit')
subdir('fuzz')
if get_option('bench')
  subdir('bench')
endif
