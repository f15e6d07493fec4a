"""Standard errors, intervals and tests of the coefficients of an unpenalised linear model."""
