"""Kernels as torch sees them: operators, autograd and fake tensors. Most of these modules import torch."""
