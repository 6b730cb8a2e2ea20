"""Lock pip and conda environments in which every CUDA library appears once."""
