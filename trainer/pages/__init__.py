"""HTML and HTTP utilities for the reports, the model server and the rating server."""
