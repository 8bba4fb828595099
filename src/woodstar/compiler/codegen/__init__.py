"""Writes LLVM IR for parts of a plan. Each function gives the same bits as the precompiled kernels."""
