"""The Reddit source: parses files into rows and rows into a table of messages, then converts its threads to turns."""
