"""The model being trained: samplers, trainers and training examples."""
