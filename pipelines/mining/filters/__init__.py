"""The filters that decide which turns become pairs: one file a filter, ordered in `registry`."""
