"""Programs in eager PyTorch, which is the judge of what is valid: running, watching and recording them."""
