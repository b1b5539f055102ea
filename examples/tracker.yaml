# Position and velocity in the plane, in metres, from GPS fixes and an accelerometer.
# A tick may bring a fix, an acceleration or both; the acceleration holds until the next.
format: 1
fields: [east, north, accuracy, accel_east, accel_north]
observe: {fix_east: east, fix_north: north}             # the other fields are inputs
defaults: {accuracy: 5, accel_east: 0, accel_north: 0}
state: [x, y, vx, vy]
params:
  slip: {value: 0.2, fit: true, min: 0}                 # acceleration that the sensor misses
signal:
  a0: [0, 0, accel_east, accel_north]
  a1: [[0, 0, 1, 0], [0, 0, 0, 1], [0, 0, 0, 0], [0, 0, 0, 0]]
  b1: [[0, 0], [0, 0], [slip, 0], [0, slip]]
samples:
  H: [[1, 0, 0, 0], [0, 1, 0, 0]]
  R: {diag: [accuracy^2, accuracy^2]}                   # each fix reports its own accuracy
prior: diffuse
outputs: {speed: sqrt(vx^2 + vy^2)}
gate: {sigmas: 5, recover: 3}                           # reflections off buildings
late: 2s                                                # fixes arrive after newer accelerations
