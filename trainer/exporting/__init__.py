"""Converts a model for other libraries: transformers, PEFT and llama.cpp."""
