"""Independent component analysis: the experiment, and its methods for use on any array."""

from simstudy.ica.experiment import ICA
from simstudy.ica.methods.algebraic import fobi, jade, pca
from simstudy.ica.methods.fastica import fastica, sklearn_fastica
from simstudy.ica.methods.infomax import infomax
from simstudy.ica.methods.learning import bigradient, nonlinear_pca
from simstudy.ica.methods.picard import picard
from simstudy.ica.metrics import amari, c_cross, c_max, ise, mdi, mse, scaled_mdi
from simstudy.ica.model import Separation, Truth
from simstudy.ica.sources import SOURCES
from simstudy.ica.theory import cramer_rao, limit
from simstudy.ica.whitening import whiten

__all__ = [
    "ICA",
    "SOURCES",
    "Separation",
    "Truth",
    "amari",
    "bigradient",
    "c_cross",
    "c_max",
    "cramer_rao",
    "fastica",
    "fobi",
    "infomax",
    "ise",
    "jade",
    "limit",
    "mdi",
    "mse",
    "nonlinear_pca",
    "pca",
    "picard",
    "scaled_mdi",
    "sklearn_fastica",
    "whiten",
]
