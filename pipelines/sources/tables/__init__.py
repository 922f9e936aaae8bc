"""The user's own conversations, from a table in CSV, TSV, JSON, JSON Lines, Parquet or .xlsx.

A *column* has the name that the file gives it. A *field* is what a column means, such as "prompt" or "parent".

Before the shuffle, `source.Tables.read` turns each row into a record:

    table             opens a file and yields each row's values by field, using `workbook` for .xlsx
    columns           lists the fields, and the column names that are recognized for each
    column_inference  infers a file's `column_mapping`: its row format, and the column of each field
    content           parses a message's content parts, and recognizes messages in a cell
    turn_parsing      parses a row's fields into turns
    records           gives those turns a shuffle key, using `roots` and `splits`

After the shuffle, `conversations` builds the conversations of each key:

    ordering          sorts rows by turn number and timestamp
    linking           sets each turn's parent and system prompt
    duplicates        keeps one copy of a pair that several rows contain
"""
