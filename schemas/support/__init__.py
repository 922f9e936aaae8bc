"""Utilities that all commands share: errors, flags, file access, directory locks and publishing."""
