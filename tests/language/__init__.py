"""The kernel language, tested from outside: kernels against NumPy, closed forms or plain Python."""
