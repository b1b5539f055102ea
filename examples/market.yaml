# The fair price behind noisy trades, with a volatility that follows the price's own path.
# Work in basis points, so that one model suits any price level.
format: 1
fields: [price]
observe: {logp: 1e4 * log(price)}
state: [fair]
params:
  calm: {value: 0.2, fit: true, min: 0}     # variance a second in a quiet market
  gain: {value: 0.5, fit: true, min: 0}     # share of the recent variance that carries on
  noise: {value: 0.05, fit: true, min: 0}   # variance of the bounce between bid and ask
features:
  recent: {variance: logp, tau: 2s}
signal: {b1: sqrt(calm + gain * recent)}
samples: {H: 1, R: noise}
prior: diffuse
outputs:
  fair_price: exp(fair / 1e4)
  volatility: sqrt(calm + gain * recent)    # basis points per root second
max_gap: 1h                                 # a night counts as an hour
filterformer: {window: 30}
