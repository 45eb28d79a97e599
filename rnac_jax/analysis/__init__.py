"""Ground truth: beliefs, values of policies, bounds on the optimum and the theory."""
