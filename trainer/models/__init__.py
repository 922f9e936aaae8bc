"""The model architectures, written in Keras 3, and `ConditionalModel`, which wraps one as a response model."""
