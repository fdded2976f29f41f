data {
  matrix[1000, 25] X;
  array[1000] int y;
}
parameters {
  vector[25] w;
}
model {
  w ~ std_normal();
  y ~ bernoulli_logit_glm(X, 0, w);
}
