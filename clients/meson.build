subdir('lib')
subdir('filterctl')
