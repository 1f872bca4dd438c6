"""Sampling supports, for problems on which message passing cannot be trusted."""
