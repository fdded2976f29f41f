data {
  array[919] int c;
  vector[919] x, y;
}
transformed data {
  array[919] int county;
  for (n in 1:919) county[n] = c[n] + 1;
}
parameters {
  real mu, b;
  real<lower=0> sa, sy;
  vector<offset=mu, multiplier=sa>[85] a;
}
model {
  mu ~ normal(0, 10);
  b ~ normal(0, 10);
  sa ~ std_normal();
  sy ~ std_normal();
  a ~ normal(mu, sa);
  y ~ normal(a[county] + b * x, sy);
}
