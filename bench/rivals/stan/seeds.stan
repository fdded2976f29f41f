data {
  array[21] int n, N;
  vector[21] x1, x2;
}
transformed data {
  matrix[21, 4] X = [rep_row_vector(1, 21), x1', x2', (x1 .* x2)']';
}
parameters {
  vector[4] a;
  real<lower=0> sg;
  vector<multiplier=sg>[21] b;
}
model {
  a ~ normal(0, 10);
  sg ~ cauchy(0, 1);
  b ~ normal(0, sg);
  n ~ binomial_logit(N, X * a + b);
}
