"""Code that the pipelines and the trainer share: file formats, chat messages, tokenizers and the glimpse rule."""
