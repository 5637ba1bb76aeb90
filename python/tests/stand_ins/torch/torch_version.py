"""Its presence tells PyTorch from a namesake."""
