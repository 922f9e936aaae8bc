"""One reader per input format. Readers yield conversations and do not import Beam."""
