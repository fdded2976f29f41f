data {
  matrix[100, 10] X;
  vector[100] y;
}
parameters {
  vector[10] z;
  vector<lower=0>[10] lam;
  real<lower=0> tau, sg;
}
transformed parameters {
  vector[10] w = tau * lam .* z;
}
model {
  z ~ std_normal();
  lam ~ cauchy(0, 1);
  tau ~ cauchy(0, 1);
  sg ~ normal(0, 2);
  y ~ normal_id_glm(X, 0, w, sg);
}
