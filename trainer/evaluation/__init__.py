"""The metrics of `trainer.evaluate`. They are computed on text, so models with different tokenizers are comparable."""
