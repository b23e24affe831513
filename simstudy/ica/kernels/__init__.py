"""Compiled arithmetic that gives the same bits on every CPU.

It uses only operations that IEEE 754 rounds exactly: +, -, *, /, the square root and an explicit
fused multiply-add. Each sum has one order, which the width of the registers does not change.
"""
