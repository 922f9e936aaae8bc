"""Extracts dialogue from web pages. Web data is abundant, so the heuristics favor precision over recall.

pages                reads pages from HTML files and WARC records
layout               renders a page as lines of visible text, subject to `limits`
transcript           groups lines into speeches, using `labels`, `speakers` and `stage_directions`
transcript_replies   links speeches as turns
posts                builds Q&A and forum posts from the items that `schema_org` extracts
post_replies         links posts as turns
source               implements `Source`, with the metadata that `licensing` extracts
"""
