data {
  vector[200] y;
}
parameters {
  real mu;
  real<lower=0, upper=1> phi;
  real<lower=0> sg;
  vector[200] z;
}
transformed parameters {
  vector[200] h = sg * z;
  for (t in 2:200) h[t] += phi * h[t - 1];
  h += mu;
}
model {
  mu ~ normal(0, 5);
  sg ~ std_normal();
  z ~ std_normal();
  y ~ normal(0, exp(h / 2));
}
