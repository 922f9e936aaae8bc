"""The decoding methods, one per file, registered in `methods`.

Each method is batched, runs entirely in the graph and accesses the backbone only through `ConditionalModel`.

In shapes, N is the number of prompts, W the number of beams per prompt and V the vocabulary size.
"""
