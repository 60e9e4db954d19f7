"""What TensorFlow 1 and early TensorFlow 2 had, above all for TPUs."""
