"""Names of PyTorch's that Mezzo lacks, so that asking for one says why it fails."""

import fnmatch
import functools
from collections.abc import Callable
from types import ModuleType
from typing import NoReturn

# Shell patterns, which are tried only for a name that was not found.
_FAMILIES = {
    "complex numbers": "angle cdouble cfloat chalf complex* Complex* conj_physical imag polar "
    "is_conj resolve_conj view_as_complex* view_as_real*",
    "Fourier transforms": "fft istft stft",
    "TorchScript, torch.export or function transforms": "export func fx jit vmap Script* sym_*",
    "matrix decompositions and solvers": "cholesky* cond det eig* geqrf householder_product inv "
    "inv_ex inverse ldl_* LinAlgError lobpcg logdet lstsq lu lu_* matrix_exp matrix_power "
    "matrix_rank orgqr ormqr pca_lowrank pinv pinverse qr slogdet solve* svd* symeig tensorinv "
    "tensorsolve triangular_solve",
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
    "this distribution": "Binomial Cauchy Chi2 ContinuousBernoulli Exponential* FisherSnedecor "
    "Geometric Gumbel Half[CN]* InverseGamma Kumaraswamy Laplace LKJCholesky Log*Normal "
    "MixtureSameFamily Multinomial *MultivariateNormal NegativeBinomial OneHotCategorical* *Pareto "
    "Poisson Relaxed* StudentT *Transform TransformedDistribution VonMises Weibull Wishart "
    "biject_to binomial cauchy geometric identity_transform poisson transform_to transforms",
    "this layer": "AdaptiveLogSoftmaxWithLoss Container CrossMapLRN2d FractionalMaxPool?d LPPool?d "
    "NLLLoss2d RReLU conv_tbc fractional_max_pool* *grouped_mm rrelu scaled_mm",
    "this optimizer": "ASGD Rprop",
    "this function of PyTorch's": "adjoint apply as_strided_scatter bartlett_window chain_matmul "
    "*_copy dim_order empty_permuted frexp frobenius_norm from_file gcd gradient hash_tensor "
    "histogram histogramdd is_neg is_nonzero is_same_size is_set_to kaiser_window lcm map map2 "
    "nanquantile new_empty_strided nextafter nonzero_static nuclear_norm range resolve_neg set "
    "skip_init slice_inverse stateless storage storage_type swap_tensors unsafe_* vander "
    "*_with_indices as_strided float_power grad_dtype index is_distributed is_inference is_shared "
    "module_load name output_nr reinforce segment_reduce volatile",
    "this spelling; use its counterpart in `nn.functional` or `nn`": "adaptive_max_pool1d "
    "affine_grid_generator *alpha_dropout batch_norm binary_cross_entropy_with_logits convolution "
    "embedding embedding_* feature_dropout gru* hardshrink instance_norm kl_div *_loss lstm* prelu "
    "rnn_relu* rnn_tanh*",
    "other kinds of device": "*ipu is_maia *mps *mtia is_vulkan is_xla *xpu",
    "this name outside `mezzo run`": "accelerator as_subclass asarray clip_grads_with_norm_ "
    "detect_anomaly fuse_conv_bn_eval get_default_device get_total_norm hub is_meta layout library "
    "mode multiprocessing overrides record_stream resize resize_as set_default_device "
    "set_default_tensor_type set_detect_anomaly share_memory tensorboard testing untyped_storage "
    "version",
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
