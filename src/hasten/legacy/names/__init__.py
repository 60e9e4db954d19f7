"""What a script gets when it imports Keras, TensorFlow, PlaidML or TensorFlow Datasets."""
