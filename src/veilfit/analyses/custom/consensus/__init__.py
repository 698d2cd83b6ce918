"""ADMM whose local steps are the user's cvxpy problems: in a rehearsal, or from a plug-in."""
