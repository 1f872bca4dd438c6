"""Operators: the linear map A, as a matrix or matrix-free."""

from torchgamp.operators.base import Operator
from torchgamp.operators.blocks import Blocks
from torchgamp.operators.contract import check_operator
from torchgamp.operators.convert import as_operator
from torchgamp.operators.convolution import Convolution
from torchgamp.operators.dense import Dense
from torchgamp.operators.functions import Functions, Physics
from torchgamp.operators.masks import Mask, Signs, Subsample
from torchgamp.operators.mri import MRI
from torchgamp.operators.sparse import Sparse
from torchgamp.operators.transforms import DCT, Fourier, subsampled_dct, subsampled_fourier
from torchgamp.operators.wavelet import Wavelet

__all__ = [
    "DCT",
    "MRI",
    "Blocks",
    "Convolution",
    "Dense",
    "Fourier",
    "Functions",
    "Mask",
    "Operator",
    "Physics",
    "Signs",
    "Sparse",
    "Subsample",
    "Wavelet",
    "as_operator",
    "check_operator",
    "subsampled_dct",
    "subsampled_fourier",
]
