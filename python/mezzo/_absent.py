"""Names of PyTorch's that Mezzo lacks, so that asking for one says why it fails."""

import fnmatch
import functools
from collections.abc import Callable
from types import ModuleType
from typing import NoReturn

# Shell patterns, which are tried only for a name that was not found. The first match counts.
_FAMILIES = {
    "this name outside `mezzo run`": "accelerator AffineTransform apply as_subclass asarray Cauchy "
    "cholesky cholesky_ex cholesky_solve clip_grads_with_norm_ det detect_anomaly eigh eigvalsh "
    "expand_copy Exponential ExpTransform func fuse_conv_bn_eval get_default_device get_total_norm "
    "Gumbel hub inv inv_ex inverse is_inference is_meta is_shared Laplace layout library "
    "LinAlgError logdet LogNormal LPPool?d lstsq matrix_power matrix_rank MixtureSameFamily mode "
    "multiprocessing MultivariateNormal nextafter NLLLoss2d OneHotCategorical overrides "
    "pca_lowrank pinv pinverse qr range record_stream Relaxed* resize resize_as RReLU rrelu set "
    "set_default_device set_default_tensor_type set_detect_anomaly share_memory SigmoidTransform "
    "skip_init slogdet SoftplusTransform solve solve_ex solve_triangular storage StudentT svd "
    "svd_lowrank svdvals TanhTransform tensorboard testing Transform TransformedDistribution "
    "untyped_storage version vmap",
    "complex numbers": "angle cdouble cfloat chalf complex* Complex* conj_physical imag polar "
    "is_conj resolve_conj view_as_complex* view_as_real*",
    "Fourier transforms": "fft istft stft",
    "TorchScript, torch.export or symbolic tracing": "export fx jit Script* sym_*",
    "matrix decompositions and solvers": "cholesky_inverse cond eig eigvals geqrf ldl_* lobpcg lu "
    "householder_product lu_* matrix_exp orgqr ormqr symeig tensorinv tensorsolve triangular_solve",
    "sparse tensors": "*sparse* SparseAdam coalesce ccol_indices* col_indices* crow_indices* "
    "dense_dim dsmm hsmm hspmm indices is_coalesced row_indices* saddmm smm spmm sspaddmm to_dense "
    "values",
    "quantized tensors": "ao qat qint* quint* q_* qscheme *quant[_i]z* *quantized* fbgemm_* "
    "choose_qparams_* fused_moving_avg_* int_repr intrinsic",
    "named or nested tensors": "align_* has_names is_nested names nested refine_names rename "
    "to_padded_tensor",
    "this dtype": "bit bits* float4_* float8_* int[1-7] uint[1-7] uint16 uint32 uint64",
    "direct calls of a backend's kernels": "batch_norm_* cudnn_* grid_sampler* miopen_* *mkldnn* "
    "native_*",
    "graphs made by hand; `capture` makes its own": "CUDAGraph graph graphs graph_pool_handle "
    "make_graphed_callables",
    "this special function": "airy_ai *bessel_* *_polynomial_* entr erfcx gammainc* i0 i0e i1 i1e "
    "igamma igammac log_ndtr polygamma zeta",
    "this distribution": "Binomial Chi2 ContinuousBernoulli ExponentialFamily FisherSnedecor "
    "Geometric Half[CN]* InverseGamma Kumaraswamy LKJCholesky LogisticNormal Multinomial "
    "LowRankMultivariateNormal NegativeBinomial OneHotCategorical?* *Pareto Poisson *Transform "
    "VonMises Weibull Wishart biject_to binomial cauchy geometric identity_transform poisson "
    "transform_to transforms",
    "this layer": "AdaptiveLogSoftmaxWithLoss Container CrossMapLRN2d FractionalMaxPool?d conv_tbc "
    "fractional_max_pool* *grouped_mm scaled_mm",
    "this optimizer": "ASGD Rprop",
    "this function of PyTorch's": "adjoint as_strided_scatter bartlett_window chain_matmul *_copy "
    "dim_order empty_permuted frexp frobenius_norm from_file gcd gradient hash_tensor histogram "
    "histogramdd is_neg is_nonzero is_same_size is_set_to kaiser_window lcm map map2 nanquantile "
    "new_empty_strided nonzero_static nuclear_norm resolve_neg slice_inverse stateless "
    "storage_type swap_tensors unsafe_* vander *_with_indices as_strided float_power grad_dtype "
    "index is_distributed module_load name output_nr reinforce segment_reduce volatile",
    "this spelling; use its counterpart in `nn.functional` or `nn`": "adaptive_max_pool1d "
    "affine_grid_generator *alpha_dropout batch_norm binary_cross_entropy_with_logits convolution "
    "embedding embedding_* feature_dropout gru* hardshrink instance_norm kl_div *_loss lstm* prelu "
    "rnn_relu* rnn_tanh*",
    "other kinds of device": "*ipu is_maia *mps *mtia is_vulkan is_xla *xpu",
}


@functools.cache
def _reason_for(name: str) -> str:
    for family, patterns in () if name.startswith("_") else _FAMILIES.items():
        for spelling in (name, name.removesuffix("_")):
            if any(fnmatch.fnmatchcase(spelling, pattern) for pattern in patterns.split()):
                return f": Mezzo does not support {family}"
    return ""


def explain_absence(module: str) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`."""

    def refuse(name: str) -> NoReturn:
        raise AttributeError(f"module {module!r} has no attribute {name!r}{_reason_for(name)}")

    return refuse


def explain_in(*modules: ModuleType) -> None:
    for module in modules:
        vars(module)["__getattr__"] = explain_absence(module.__name__)


def refuse_member(tensor: object, name: str) -> NoReturn:
    """Tensor's `__getattr__`."""
    kind = type(tensor).__name__
    raise AttributeError(f"{kind!r} object has no attribute {name!r}{_reason_for(name)}")
