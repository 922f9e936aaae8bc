"""Blind human evaluation (Shao et al., section 5.1; Henderson, section 2.8). Only `systems` imports TensorFlow."""
