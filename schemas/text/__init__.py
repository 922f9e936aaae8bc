"""Text processing: vocabularies, tokenizers, chat templates and the glimpse rule."""
