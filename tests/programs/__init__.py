"""Random whole programs, compared between the evaluator and every way of compiling them."""
