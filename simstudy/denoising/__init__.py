"""Denoising by PCA, kernel PCA and an autoencoder."""

from simstudy.denoising.autoencoder import autoencoder
from simstudy.denoising.experiment import DENOISING
from simstudy.denoising.model import Denoised, Points
from simstudy.denoising.projections import kernel_pca, pca

__all__ = ["DENOISING", "Denoised", "Points", "autoencoder", "kernel_pca", "pca"]
