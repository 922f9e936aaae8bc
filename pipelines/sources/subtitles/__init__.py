"""The subtitle source: parses files into cues, splits cues into utterances, and links utterances as turns."""
