"""Serves an export through the OpenAI Chat Completions API and the TF Serving REST API."""
