"""The control plane: who may do what, what exists, and what happened."""
