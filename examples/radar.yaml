# A target in the plane, in metres, from a radar at the origin that gives range and bearing.
format: 1
fields: [range, bearing]
angles: {bearing: 360}                   # degrees clockwise from north: 359 is next to 1
state: [east, north, v_east, v_north]
params:
  turn: {value: 0.3, fit: true, min: 0}  # how hard the target manoeuvres
  range_noise: {value: 5, fit: true, min: 0}
  bearing_noise: {value: 1, fit: true, min: 0}
  home: 0.001                            # it patrols about the point 600 m north
signal:
  a0: [v_east, v_north, -home * east - 0.02 * v_east, -home * (north - 600) - 0.02 * v_north]
  b1: [[0, 0], [0, 0], [turn, 0], [0, turn]]
samples:
  h0: [sqrt(east^2 + north^2), "atan2(east, north) * 180 / pi"]
  R: {diag: [range_noise^2, bearing_noise^2]}
  tails: 3                               # glints and clutter
prior: {mean: [0, 600, 0, 0], cov: {diag: [50^2, 50^2, 1.5^2, 1.5^2]}}
outputs: {speed: sqrt(v_east^2 + v_north^2)}
