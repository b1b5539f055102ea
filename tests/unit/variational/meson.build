unit_shared += files('fixtures.c')
foreach topic : ['exact', 'gradient', 'robust']
  unit_tests += {'variational_' + topic: files(topic + '.c')}
endforeach
