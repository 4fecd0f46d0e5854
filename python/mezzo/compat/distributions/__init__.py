"""What `torch.distributions` has beyond `mezzo.distributions`."""

from mezzo.compat.distributions import further, transformed  # noqa: F401  # They add their names.
from mezzo.compat.surface import NAMES, provide, refuse

# By PyTorch's module for each.
_LACKING = {
    "binomial": "Binomial", "chi2": "Chi2", "continuous_bernoulli": "ContinuousBernoulli",
    "exp_family": "ExponentialFamily", "fishersnedecor": "FisherSnedecor",
    "generalized_pareto": "GeneralizedPareto", "geometric": "Geometric",
    "half_cauchy": "HalfCauchy", "half_normal": "HalfNormal", "inverse_gamma": "InverseGamma",
    "kumaraswamy": "Kumaraswamy", "lkj_cholesky": "LKJCholesky",
    "logistic_normal": "LogisticNormal",
    "lowrank_multivariate_normal": "LowRankMultivariateNormal", "multinomial": "Multinomial",
    "negative_binomial": "NegativeBinomial", "pareto": "Pareto", "poisson": "Poisson",
    "von_mises": "VonMises", "weibull": "Weibull", "wishart": "Wishart",
    "constraint_registry": "biject_to transform_to",
    "transforms": "AbsTransform CatTransform CorrCholeskyTransform CumulativeDistributionTransform "
    "IndependentTransform LowerCholeskyTransform PositiveDefiniteTransform PowerTransform "
    "ReshapeTransform SoftmaxTransform StackTransform StickBreakingTransform",
}  # fmt: skip
for _file, _names in _LACKING.items():
    refuse(f"torch.distributions.{_file}", "this part of distributions", _names)
    provide("torch.distributions", **NAMES[f"torch.distributions.{_file}"])
